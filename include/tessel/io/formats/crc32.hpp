// CRC-32, the checksum of zip archives, for programs that do not link zlib.
#pragma once

#include <tessel/core/config.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace tessel::detail {

class checksum {
public:
    TESSEL_OUTLINE void add(std::span<const std::byte> bytes) {
        static const tables known;
        const auto& after = known.after;
        // Slicing-by-16: each step takes sixteen bytes, with table look-ups that are independent of
        // each other and so can overlap.
        for (; bytes.size() >= 16; bytes = bytes.subspan(16)) {
            std::uint32_t words[4];
            std::memcpy(words, bytes.data(), sizeof words);
            const auto fold = [&](std::uint32_t word, int zeros) {
                return after[zeros + 3][word & 255] ^ after[zeros + 2][word >> 8 & 255] ^
                       after[zeros + 1][word >> 16 & 255] ^ after[zeros][word >> 24];
            };
            const std::uint32_t rest = fold(words[1], 8) ^ fold(words[2], 4) ^ fold(words[3], 0);
            state_ = rest ^ fold(words[0] ^ state_, 12);
        }
        for (const std::byte b : bytes)
            state_ = state_ >> 8 ^ after[0][(state_ ^ static_cast<std::uint32_t>(b)) & 255];
    }

    std::uint32_t value() const { return ~state_; }

private:
    struct tables {
        std::uint32_t after[16][256]; // after[n][b]: the CRC of byte b followed by n zero bytes

        TESSEL_RARE tables() {
            for (std::uint32_t byte = 0; byte < 256; ++byte) {
                std::uint32_t remainder = byte;
                for (auto& table : after) {
                    for (int bit = 0; bit < 8; ++bit)
                        remainder = remainder >> 1 ^ (remainder & 1) * 0xedb88320U;
                    table[byte] = remainder;
                }
            }
        }
    };

    std::uint32_t state_ = ~0U;
};

} // namespace tessel::detail
