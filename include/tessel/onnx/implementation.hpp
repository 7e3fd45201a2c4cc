// The definitions behind <tessel/onnx/model.hpp>: loading, and checking a call's arguments.
#pragma once

#include <tessel/ndarray/io.hpp>
#include <tessel/onnx/loader.hpp>
#include <tessel/onnx/reader.hpp>
#include <tessel/onnx/runner.hpp>

namespace tessel::onnx::inline TESSEL_ARRAYS::impl {

class loaded_model {
public:
    loaded_model(const stream& s, detail::protobuf_source&& source,
                 const std::optional<std::filesystem::path>& folder, const options& chosen,
                 const std::vector<operator_family>& families)
        : stream_(s), custom_(checked(chosen).custom_operators), planner_(chosen, families) {
        queue_of(s).refuse_in_capture("onnx::model");
        proto::model stored = reader(source).read_model();
        weight_store store(s, source, folder);
        program_ = loader(source, store, families, custom_).load(stored);
        metadata_ = std::move(stored.metadata);
    }

    const stream& queue() const { return stream_; }
    const program& contents() const { return program_; }
    const std::map<std::string, std::string>& metadata() const { return metadata_; }

    named_arrays run(const named_arrays& arguments, journal* notes = nullptr) const {
        interpreter plainly(stream_, draws_);
        bool is_plain = !detail::is_recording();
        for (const auto& [name, x] : arguments) {
            if (!x.has_value()) detail::fail(function, detail::excerpt(name), " holds no array");
            is_plain = is_plain && detail::is_plain(x);
            const auto is_named = [&name = name](const value_info& input) {
                return input.name == name;
            };
            if (std::none_of(program_.inputs.begin(), program_.inputs.end(), is_named))
                plainly.replacements[replaced_weight(name, x)] = x;
        }
        is_plain = is_plain && plainly.replacements.empty();
        if (notes != nullptr && !is_plain)
            detail::fail(function,
                         "a model has no graph under grad or compile, or with other weights");

        values inputs;
        for (const value_info& input : program_.inputs)
            inputs.emplace_back(argument_for(input, arguments));
        runner by_plans(stream_, draws_, planner_, notes);
        evaluator& chosen = is_plain ? static_cast<evaluator&>(by_plans) : plainly;
        values outputs = chosen.run(program_.main, std::move(inputs));
        named_arrays named;
        for (std::size_t k = 0; k < outputs.size(); ++k) {
            const ndarray y = chosen.array_of(std::exchange(outputs[k], {}));
            named[program_.main.declared_outputs[k].name] = is_own(y) ? y : clone(y);
        }
        return named;
    }

private:
    static constexpr const char* function = "onnx::model";

    static const options& checked(const options& chosen) {
        const precision p = chosen.precision;
        if (p != precision::f32 && p != precision::tf32 && p != precision::bf16 &&
            p != precision::f16) {
            detail::fail(function, "the precision must be f32, tf32, bf16 or f16, not ", p,
                         "; for integer weights, set the option quantize");
        }
        if (chosen.quantize) detail::checked_layout({1, 1}, *chosen.quantize);
        for (const custom_operator& op : chosen.custom_operators) {
            if (!op.run)
                detail::fail(function, "the custom operator ", op.name, " has no function");
        }
        return chosen;
    }

    /// Whether the caller may have a result as it is. It must not be an input, a weight or a
    /// constant of a plan, as the caller may write to it.
    static bool is_own(const ndarray& y) {
        const detail::array_value& x = value_of(y);
        return !x.view.read_only && x.view.is_contiguous() &&
               (!detail::is_plain(y) || (is_only_handle(y) && x.memory.use_count() == 1));
    }

    const weight* replaced_weight(const std::string& name, const ndarray& x) const {
        const auto found = program_.initializers.find(name);
        if (found == program_.initializers.end())
            detail::fail(function, "there is no input or weight ", detail::excerpt(name), "; ",
                         listed_inputs());
        const spec& layout = found->second->layout;
        if (x.type() != layout.type || x.shape() != layout.shape()) {
            detail::fail(function, "the weight ", detail::excerpt(name), " must be ", layout.type,
                         " ", layout.shape(), ", but is ", x.type(), " ", x.shape());
        }
        return found->second;
    }

    std::string listed_inputs() const {
        std::string text;
        for (const value_info& input : program_.inputs)
            text += (text.empty() ? "" : "; ") + to_string(input);
        return text.empty() ? "the model takes no inputs" : "the inputs are " + text;
    }

    ndarray argument_for(const value_info& input, const named_arrays& arguments) const {
        const auto found = arguments.find(input.name);
        if (found == arguments.end())
            detail::fail(function, "the input ", detail::excerpt(input.name), " is missing; ",
                         listed_inputs());
        const ndarray& x = found->second;
        bool fits = x.type() == input.type.value_or(x.type()) &&
                    (!input.shape || std::ssize(*input.shape) == x.ndim());
        for (int axis = 0; fits && input.shape && axis < x.ndim(); ++axis)
            fits = (*input.shape)[axis].extent.value_or(x.extent(axis)) == x.extent(axis);
        if (!fits)
            detail::fail(function, "expected the input ", input, ", but found ", x.type(), " ",
                         x.shape());
        // A new handle, so that the caller's does not count as the only one of a result.
        return x.stream() == stream_ || !detail::is_plain(x) ? ndarray(value_of(x))
                                                             : to_device(x, stream_);
    }

    stream stream_;
    std::vector<custom_operator> custom_;
    program program_;
    std::map<std::string, std::string> metadata_;
    mutable planner planner_;
    mutable std::atomic<std::uint64_t> draws_{0};
};

} // namespace tessel::onnx::inline TESSEL_ARRAYS::impl

namespace tessel::onnx::inline TESSEL_ARRAYS {

TESSEL_ONNX_ONCE std::string to_string(const value_info& info) {
    std::string axes;
    for (const dimension& axis : info.shape.value_or(std::vector<dimension>())) {
        axes += axes.empty() ? "" : ", ";
        axes += axis.extent ? std::to_string(*axis.extent) : axis.name.empty() ? "?" : axis.name;
    }
    return detail::as_utf8(detail::concat(info.name, ": ",
                                          info.type ? tessel::to_string(*info.type) : "any type",
                                          info.shape ? " [" + axes + "]" : " of any shape"));
}

TESSEL_ONNX_ONCE std::vector<operator_family> all_operators() {
    return {math_operators(),        tensor_operators(),    layer_operators(),
            convolution_operators(), attention_operators(), recurrent_operators(),
            control_operators(),     quantized_operators(), detection_operators(),
            signal_operators()};
}

TESSEL_ONNX_ONCE model::model(const stream& s, const std::filesystem::path& path,
                              const options& chosen, const std::vector<operator_family>& families) {
    const auto file = std::make_shared<const detail::input_file>(path);
    loaded_ = std::make_shared<impl::loaded_model>(
        s, detail::protobuf_source(file), file->location().parent_path(), chosen, families);
}

TESSEL_ONNX_ONCE model::model(const stream& s, std::span<const std::byte> bytes,
                              const options& chosen, const std::vector<operator_family>& families)
    : loaded_(std::make_shared<impl::loaded_model>(s, detail::protobuf_source(bytes, "onnx::model"),
                                                   std::nullopt, chosen, families)) {}

TESSEL_ONNX_ONCE const impl::loaded_model& model::loaded() const {
    if (!loaded_) detail::fail("onnx::model", "it has been moved from");
    return *loaded_;
}

TESSEL_ONNX_ONCE const std::vector<value_info>& model::inputs() const {
    return loaded().contents().inputs;
}

TESSEL_ONNX_ONCE const std::vector<value_info>& model::outputs() const {
    return loaded().contents().main.declared_outputs;
}

TESSEL_ONNX_ONCE const std::map<std::string, std::string>& model::metadata() const {
    return loaded().metadata();
}

TESSEL_ONNX_ONCE named_arrays model::weights() const {
    named_arrays all;
    for (const auto& [name, w] : loaded().contents().initializers) {
        if (detail::is_float(w->layout.type)) all[name] = w->elements(loaded().queue());
    }
    return all;
}

TESSEL_ONNX_ONCE named_arrays model::operator()(const named_arrays& arguments) const {
    return loaded().run(arguments);
}

TESSEL_ONNX_ONCE std::string model::explain(const named_arrays& arguments) const {
    queue_of(loaded().queue()).refuse_in_capture("explain");
    impl::journal notes(loaded().queue());
    loaded().run(arguments, &notes);
    return notes.explanation();
}

TESSEL_ONNX_ONCE std::string model::profile(const named_arrays& arguments) const {
    queue_of(loaded().queue()).refuse_in_capture("profile");
    loaded().run(arguments);
    impl::journal notes(loaded().queue());
    loaded().run(arguments, &notes);
    return notes.times();
}

} // namespace tessel::onnx::inline TESSEL_ARRAYS
