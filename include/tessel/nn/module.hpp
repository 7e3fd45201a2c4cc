// The base of every model that is written with arrays. docs/modules.md is the manual.
#pragma once

#include <tessel/nn/any_parameter.hpp>
#include <tessel/nn/linear.hpp>
#include <tessel/nn/model_state.hpp>

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>

namespace tessel::detail::inline TESSEL_ARRAYS {

struct module_node;

template <class T>
using linear_pointer = nn::linear<T, default_backend>*;

/// An `nn::inventory` whose compute type is known at run time.
struct module_contents {
    std::vector<nn::any_named_parameter> parameters;
    state_list constants;
    state_list counters;
    std::vector<std::pair<std::string, for_any_real<linear_pointer>>> linears;

    template <class T>
    void append(const nn::inventory<T>& typed) {
        for (const auto& p : typed.parameters) parameters.push_back({p, p.name, p.settings});
        append_state(constants, "", typed.constants);
        append_state(counters, "", typed.counters);
        linears.insert(linears.end(), typed.linears.begin(), typed.linears.end());
    }
};

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::nn::inline TESSEL_ARRAYS {

struct model_options {
    /// What the model computes in: float, double, or half or bfloat16 over float master weights.
    dtype type = dtype::f32;
    /// Decides the initial weights and the dropout masks. Without one, each model of a program gets
    /// another, in the order in which they are made.
    std::optional<std::uint64_t> seed = std::nullopt;
};

/// Where a module is made: on a stream, as a model of its own, or as `child(name)` of another.
class scope {
public:
    scope(const stream& s, const model_options& options = {}) : stream_(s), options_(options) {}

private:
    friend class module;

    stream stream_;
    model_options options_;
    std::shared_ptr<detail::module_node> parent_ = nullptr;
    std::string name_;
};

/// A tree of named parameters. Derive from it, make each member in `child("its name")`, and write a
/// call operator with any arguments and result. It is a handle: copies share all their state.
class module {
public:
    explicit module(const scope& where);
    ~module() = default;

    const tessel::stream& stream() const;
    dtype type() const;

    /// The place for a member. The module that is made there belongs to this one while it lives.
    scope child(const std::string& name);

    /// A new parameter, with the shape and values of `initial`. A file records the `settings`, and
    /// is refused by a model that has others.
    any_parameter add_parameter(const std::string& name, const ndarray& initial,
                                state_settings settings = {});

    /// Another name for a parameter of this model, or of one with its type and stream.
    any_parameter add_parameter(const std::string& name, const any_parameter& shared);

    /// A copy of `initial` that is in the `state_dict`, but does not train. Change it by `assign`.
    ndarray add_buffer(const std::string& name, const ndarray& initial);

    /// Makes a module from elsewhere, with the same type and stream, a member while it lives.
    void add_module(const std::string& name, const module& other);
    void add_module(const std::string& name, const module&& temporary) = delete;

    /// A key for initial weights. The 2^40 sequences from it on are the caller's alone.
    random_key next_key();

    /// Sets the mode of this module and of all within it. A new model is in training mode.
    void train(bool on = true);
    void eval() { train(false); }
    bool training() const;

    /// Each parameter once, under its first name.
    std::vector<any_named_parameter> parameters() const;

    /// The same for optimizers and their groups. `T` must be the compute type.
    template <class T>
    parameter_list<T> parameters() const {
        return typed<T>(parameters());
    }

    index_t parameter_count() const;

    /// Freezes or thaws all the parameters. Make optimizers and graphs afterwards.
    void set_trainable(bool trains);
    void zero_gradients() const;

    /// The parameters in full precision and the buffers, under PyTorch's names and in its layouts.
    /// The entries refer to the model's memory, so the model must outlive them.
    state_list state_dict() const;

    /// Writes a safetensors file for PyTorch's `load_state_dict`, atomically.
    void save(const std::filesystem::path& path) const;

    /// Reads one, or the model's weights from a checkpoint. A shared parameter needs only one of
    /// its names. Nothing has changed if it throws.
    void load(const std::filesystem::path& path, const compression& codec = {});

    /// Like `load`, for the weights that fit, of which there must be some. It reports the rest.
    load_report load_partial(const std::filesystem::path& path, const compression& codec = {});

    /// The model's part of a checkpoint.
    state_list state() const;

    /// A line for each module, with its kind and its number of parameters.
    std::string summary() const;

    /// For the library's own use.
    detail::replaced_tensors& replaced() const;

    /// For the library's own use: all that the model holds, with each name of a shared parameter.
    detail::module_contents contents() const;

    template <class T>
    inventory<T> contents() const {
        detail::module_contents all = contents();
        inventory<T> result{typed<T>(all.parameters), all.constants, all.counters, {}};
        for (const auto& [prefix, layer] : all.linears)
            result.linears.emplace_back(prefix, std::get<linear<T>*>(layer));
        return result;
    }

protected:
    // A copy of the base alone would lose its members when the original dies.
    // nvcc warns of a line that starts with "module", so none of these does.
    inline module(const module&) = default; // NOLINT(readability-redundant-inline-specifier)
    inline module(module&&) = default;      // NOLINT(readability-redundant-inline-specifier)
    auto operator=(const module&) -> module& = default;
    auto operator=(module&&) -> module& = default;

    void refuse_if_moved_from() const;

    /// What the summary calls this module, such as "linear(784, 10)".
    void set_description(std::string text);

    /// For the library's own use: `list` adds to the contents, with a prefix before each name.
    using part_lister = std::function<void(detail::module_contents&, const std::string& prefix)>;
    void add_part(part_lister list);

private:
    template <class T>
    parameter_list<T> typed(const std::vector<any_named_parameter>& all) const {
        if (type() != dtype_of<T>) {
            detail::fail("module", "the model computes in ", type(), ", but its parameters are ",
                         "asked for as ", dtype_of<T>, "; give its optimizer the same type");
        }
        parameter_list<T> result;
        for (const any_named_parameter& p : all) result.push_back({p.as<T>(), p.name, p.settings});
        return result;
    }

    detail::module_node& node() const;

    std::shared_ptr<detail::module_node> node_;
};

std::ostream& operator<<(std::ostream& out, const module& model);

} // namespace tessel::nn::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/module.hpp>
#endif
