// GGUF files and blocks that tests make for themselves.
#pragma once

#include "support/operand.hpp"

#include <tessel/io/gguf.hpp>

#include <map>

using ts::detail::block_format;

inline constexpr block_format block_formats[] = {
    block_format::q8_0, block_format::q4_0, block_format::q4_1, block_format::q5_0,
    block_format::q5_1, block_format::q4_k, block_format::q5_k, block_format::q6_k};

/// Random weights as a file stores them, and their values, which are mostly below 1.
struct random_blocks {
    std::vector<std::uint8_t> bytes;
    std::vector<double> values;

    random_blocks(dice& d, block_format format, index_t count) {
        const ts::detail::block_scheme scheme = scheme_of(format);
        bytes.resize(count / scheme.unit_weights() * scheme.unit_bytes);
        for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(d.between(0, 255));
        const double limit = std::ldexp(1, -scheme.bits - (scheme.has_superblocks ? 6 : 0));
        for (std::size_t at = 0; at < bytes.size(); at += scheme.unit_bytes) {
            const ts::half factors[] = {d.uniform(-limit, limit), d.uniform(-4 * limit, 4 * limit)};
            std::memcpy(&bytes[at + (scheme.bits == 6 ? 208 : 0)], factors,
                        scheme.has_offset ? 4 : 2);
        }
        // tests/io compares this decoder with the gguf package.
        for (index_t block = 0; block < count / 32; ++block) {
            const auto plain = ts::detail::stored_row(bytes.data(), scheme).block(block);
            for (int i = 0; i < 32; ++i) values.push_back(plain.value(scheme, i));
        }
    }
};

/// The parts of a file, which a test may damage before it joins them.
struct gguf_draft {
    struct tensor {
        std::uint32_t type;
        std::vector<index_t> shape;
        std::string bytes;
    };

    std::uint32_t version = 3;
    std::map<std::string, std::string> metadata; // each value's type, and then its bytes
    std::map<std::string, tensor> tensors;

    template <class... Numbers>
    static std::string packed(Numbers... numbers) {
        return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
    }

    static std::string text(const std::string& words) {
        return packed(std::uint64_t{words.size()}) + words;
    }

    void set(const std::string& key, const char* words) { metadata[key] = packed(8) + text(words); }
    void set(const std::string& key, int number) { metadata[key] = packed(5, number); }
    void set(const std::string& key, float number) { metadata[key] = packed(6, number); }

    template <class T>
    void add(const std::string& name, std::uint32_t type, const std::vector<index_t>& shape,
             const std::vector<T>& elements) {
        const auto* const first = reinterpret_cast<const char*>(elements.data());
        tensors[name] = {type, shape, {first, first + elements.size() * sizeof(T)}};
    }

    std::string bytes() const {
        const auto pad = [](std::string& part) { part.resize((part.size() + 31) / 32 * 32); };
        std::string header =
            "GGUF" + packed(version, std::uint64_t{tensors.size()}, std::uint64_t{metadata.size()});
        std::string data;
        for (const auto& [key, value] : metadata) header += text(key) + value;
        for (const auto& [name, t] : tensors) {
            header += text(name) + packed(static_cast<int>(t.shape.size()));
            for (std::size_t axis = t.shape.size(); axis-- > 0;) header += packed(t.shape[axis]);
            pad(data);
            header += packed(t.type, std::uint64_t{data.size()});
            data += t.bytes;
        }
        pad(header);
        return header + data;
    }
};
