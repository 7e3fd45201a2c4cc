// The weights in a GGUF file. Those in block formats keep every bit.
#pragma once

#include <tessel/lm/impl/folder_source.hpp>
#include <tessel/lm/impl/gguf_config.hpp>
#include <tessel/lm/impl/unused_tensors.hpp>
#include <tessel/lm/impl/weight_piece.hpp>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

/// Refuses blocks with a scale or an offset that is NaN or infinite.
inline void check_block_factors(std::span<const std::byte> bytes, const block_scheme& scheme,
                                const std::string& source) {
    const auto unit = static_cast<std::size_t>(scheme.unit_bytes);
    const std::size_t first = scheme.bits == 6 ? unit - 2 : 0; // Q6_K has its scale last
    for (std::size_t at = 0; at < bytes.size(); at += unit) {
        for (std::size_t i = 0; i < (scheme.has_offset ? 2 : 1); ++i) {
            if ((std::to_integer<int>(bytes[at + first + 2 * i + 1]) & 0x7c) == 0x7c)
                fail<io_error>(source, "block ", at / unit, " has a scale that is NaN or infinite");
        }
    }
}

class gguf_source final : public lm::weight_source {
public:
    gguf_source(const std::filesystem::path& path, lm::weight_format format)
        : file_(path), config_(gguf_config(file_)), format_(format) {
        const std::vector<std::string> names = file_.names();
        unused_.insert(names.begin(), names.end());
        if (!config_.rope.divisors.empty()) unused_.erase("rope_freqs.weight");
    }

    const lm::config& config() const override { return config_; }
    bool has_own_head() const override { return !config_.tied_embedding; }

    /// Neighbouring parts of one type become one piece.
    lm::weight matrix(const stream& s, const lm::matrix_request& wanted) override {
        std::vector<shared_piece> pieces;
        std::vector<std::string> run;
        const auto end_run = [&] {
            if (!run.empty()) pieces.push_back(piece_of(s, run, wanted));
            run.clear();
        };
        for (const auto& [name, rows] : wanted.parts) {
            const std::string key = claim(name, {rows, wanted.columns});
            if (!run.empty() && file_.info(key).type != file_.info(run[0]).type) end_run();
            run.push_back(key);
        }
        end_run();
        return lm::weight(std::move(pieces));
    }

    ndarray floats(const stream& s, const std::string& name,
                   const std::vector<index_t>& shape) override {
        const std::string key = claim(name, shape);
        array stored = file_.read(key);
        check_weights(stored);
        std::vector<std::byte> ordered;
        append_rows(ordered, key, stored.bytes);
        stored.bytes = std::move(ordered);
        return tessel::reshape(asarray(s, stored.values<float>()), shape);
    }

    void finish() override { refuse_unused(file_.path(), "its metadata", unused_); }

private:
    /// Gives a tensor's name in the file, having checked its shape.
    std::string claim(const std::string& name, const std::vector<index_t>& shape) {
        std::string key = gguf_name(name);
        if (file_.info(key).shape != shape) {
            fail<io_error>(file_.path(), key, " is ", shape_text(file_.info(key).shape),
                           ", but the metadata asks for ", shape_text(shape));
        }
        unused_.erase(key);
        return key;
    }

    /// llama.cpp's RoPE turns neighbouring elements, where that of transformers pairs the halves of
    /// a head. So for a Llama, the file interleaves those halves in the queries and the keys.
    bool is_interleaved(const std::string& key) const {
        return config_.architecture == lm::architecture::llama &&
               (key.find(".attn_q.") != std::string::npos ||
                key.find(".attn_k.") != std::string::npos);
    }

    /// Appends a tensor's rows in the order that transformers has them.
    void append_rows(std::vector<std::byte>& to, const std::string& key,
                     std::span<const std::byte> bytes) const {
        const std::size_t start = to.size();
        to.insert(to.end(), bytes.begin(), bytes.end());
        if (!is_interleaved(key)) return;
        const auto rows = static_cast<std::size_t>(file_.info(key).shape[0]);
        const auto head = static_cast<std::size_t>(config_.head_size);
        const std::size_t size = bytes.size() / rows;
        for (std::size_t row = 0; row < rows; ++row) {
            const std::size_t place = row - row % head + row % head / 2 + row % 2 * (head / 2);
            std::memcpy(&to[start + place * size], &bytes[row * size], size);
        }
    }

    shared_piece piece_of(const stream& s, const std::vector<std::string>& keys,
                          const lm::matrix_request& wanted) const {
        auto [bytes, float_type, block_type] = file_.stored(keys[0]);
        const bool is_ready = block_type && keys.size() == 1 && !is_interleaved(keys[0]);
        array all;
        all.type = float_type.value_or(dtype::u8);
        all.shape = {0, wanted.columns};
        for (const std::string& key : keys) {
            const std::span<const std::byte> own = file_.stored(key).bytes;
            if (block_type) {
                check_block_factors(own, scheme_of(*block_type), source_of(file_.path(), key));
            } else {
                check_weights(file_.read(key));
            }
            if (!is_ready) append_rows(all.bytes, key, own);
            all.shape[0] += file_.info(key).shape[0];
        }
        if (!block_type) return lm::weight(s, all, format_, wanted.use).pieces()[0];
        const op::block_matrix blocks{all.shape[0], wanted.columns, *block_type};
        const spec layout(dtype::u8, {blocks.outputs, blocks.stored_row_bytes()});
        return std::make_shared<block_piece>(
            s, blocks, any_view(is_ready ? bytes.data() : all.bytes.data(), layout, cpu{}));
    }

    gguf_file file_;
    lm::config config_;
    lm::weight_format format_;
    std::set<std::string> unused_;
};

} // namespace tessel::detail::language::inline TESSEL_ARRAYS
