// The weights in a Hugging Face folder: config.json, and safetensors in one file or in shards.
#pragma once

#include <tessel/core/reshape.hpp>
#include <tessel/io/array_file.hpp>
#include <tessel/lm/impl/config.hpp>
#include <tessel/lm/impl/unused_tensors.hpp>
#include <tessel/lm/weight_source.hpp>
#include <tessel/ndarray/creation.hpp>
#include <tessel/ndarray/manipulation.hpp>

#include <algorithm>
#include <cstring>
#include <set>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// Refuses floats of which one has every bit of its `exponent` set. Testing the bits spares
/// 16-bit floats their conversion.
template <class Bits>
void check_finite_bits(const array& stored, Bits exponent) {
    const auto* const first = reinterpret_cast<const Bits*>(stored.bytes.data());
    const Bits* const last = first + stored.size();
    for (const Bits* at = first; at != last; ++at) {
        if ((*at & exponent) != exponent) continue;
        const bool is_nan = static_cast<Bits>((*at & ~exponent) << 1) != 0;
        fail<io_error>(stored.source, "the weight at ", at - first, " is ",
                       is_nan ? "NaN" : "infinite");
    }
}

inline void check_weights(const array& stored) {
    switch (stored.type) {
    case dtype::f32: return check_finite_bits<std::uint32_t>(stored, 0x7f800000);
    case dtype::f16: return check_finite_bits<std::uint16_t>(stored, 0x7c00);
    case dtype::bf16: return check_finite_bits<std::uint16_t>(stored, 0x7f80);
    default:
        fail<io_error>(stored.source, "it is ", array_info(stored), ", not 16- or 32-bit floats");
    }
}

inline void widen_to_float(array& matrix) {
    if (matrix.type == dtype::f32) return;
    std::vector<std::byte> wide(static_cast<std::size_t>(matrix.size()) * sizeof(float));
    convert_elements<float>(wide.data(), matrix.bytes.data(), matrix.type, matrix.size(),
                            matrix.source);
    matrix.bytes = std::move(wide);
    matrix.type = dtype::f32;
}

inline array transposed_on_host(array matrix) {
    const auto turn = [&]<class Bits>(Bits) {
        const basic_stream<cpu> host;
        const dims<2> shape = matrix.extents<2>();
        std::vector<std::byte> turned(matrix.bytes.size());
        const tensor_view<const Bits, 2, cpu> from(
            reinterpret_cast<const Bits*>(matrix.bytes.data()), shape);
        const tensor_view<Bits, 2, cpu> to(reinterpret_cast<Bits*>(turned.data()),
                                           {shape[1], shape[0]});
        tessel::copy(host, to, tessel::transpose(from));
        return turned;
    };
    matrix.bytes = matrix.type == dtype::f32 ? turn(float{}) : turn(half{});
    std::swap(matrix.shape[0], matrix.shape[1]);
    return matrix;
}

/// Chat models often name the token that ends a turn only in their generation_config.json.
inline lm::config config_in(const std::filesystem::path& folder) {
    lm::config settings = lm::read_config(folder / "config.json");
    std::error_code counts_as_absent;
    if (const auto path = folder / "generation_config.json"; exists(path, counts_as_absent)) {
        for (const int token : end_tokens_in(json::read(path)))
            settings.end_tokens.push_back(token);
    }
    return settings;
}

class folder_source final : public lm::weight_source {
public:
    folder_source(const std::filesystem::path& folder, lm::weight_format format)
        : config_(config_in(folder)), file_(folder), format_(format) {
        const std::vector<std::string> names = file_.names();
        unused_.insert(names.begin(), names.end());
        const std::string embedding = stored_name(embedding_name());
        has_own_head_ = file_.contains(head_name) && embedding != head_name;
        // Some tied models, such as the small Qwen3s, store the one matrix twice.
        if (has_own_head_ && config_.tied_embedding &&
            file_.read(head_name).bytes == file_.read(embedding).bytes) {
            has_own_head_ = false;
            unused_.erase(head_name);
        }
    }

    const lm::config& config() const override { return config_; }
    bool has_own_head() const override { return has_own_head_; }

    lm::weight matrix(const stream& s, const lm::matrix_request& wanted) override {
        array all;
        for (const auto& [name, rows] : wanted.parts) {
            // GPT-2's blocks are made of Conv1D layers, whose matrices are [in, out].
            array part = is_gpt2() && name.starts_with("transformer.h.")
                             ? transposed_on_host(read(name, {wanted.columns, rows}))
                             : read(name, {rows, wanted.columns});
            if (all.shape.empty()) {
                all = std::move(part);
                continue;
            }
            if (part.type != all.type) {
                widen_to_float(all);
                widen_to_float(part);
            }
            all.bytes.insert(all.bytes.end(), part.bytes.begin(), part.bytes.end());
            all.shape[0] += rows;
        }
        return {s, all, format_, wanted.use};
    }

    ndarray floats(const stream& s, const std::string& name,
                   const std::vector<index_t>& shape) override {
        return tessel::reshape(asarray(s, read(name, shape).values<float>()), shape);
    }

    void finish() override {
        // Older versions of transformers saved these constants, and it still ignores them.
        std::erase_if(unused_, [&](const std::string& name) {
            return is_gpt2() ? name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")
                             : name.ends_with("rotary_emb.inv_freq");
        });
        refuse_unused(file_.path(), "config.json", unused_);
    }

private:
    static constexpr const char* head_name = "lm_head.weight";

    bool is_gpt2() const { return config_.architecture == lm::architecture::gpt2; }

    std::string embedding_name() const {
        return is_gpt2() ? "transformer.wte.weight" : "model.embed_tokens.weight";
    }

    /// A file that was saved from the model without its head, as GPT-2's was, lacks the first part
    /// of each name. A tied matrix may have been saved under either of its names.
    std::string stored_name(const std::string& name) const {
        if (file_.contains(name) || name == head_name) return name;
        std::string shorter = name.substr(name.find('.') + 1);
        if (file_.contains(shorter)) return shorter;
        const bool is_tied = config_.tied_embedding && name == embedding_name();
        return is_tied && file_.contains(head_name) ? head_name : name;
    }

    array read(const std::string& name, const std::vector<index_t>& shape) {
        const std::string key = stored_name(name);
        if (!file_.contains(key)) fail<io_error>(file_.path(), "there is no tensor ", name);
        if (file_.info(key).shape != shape) {
            fail<io_error>(file_.path(), key, " is ", file_.info(key),
                           ", but config.json asks for ", shape_text(shape));
        }
        array stored = file_.read(key);
        check_weights(stored);
        unused_.erase(key);
        return stored;
    }

    lm::config config_;
    array_file file_;
    lm::weight_format format_;
    std::set<std::string> unused_;
    bool has_own_head_ = false;
};

} // namespace tessel::detail::language::inline TESSEL_ARRAYS
