// What a GPU simulator saw the library do, from the JSON lines that it writes to GPUSIM_TRACE.
// Test cases that use this are tagged [.trace], so that only tests/programs/simulator.cmake runs
// them.
#pragma once

#include "support/reference.hpp"

#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

class trace {
public:
    /// The trace of `calls`, after a first run has warmed up pools and plans.
    template <class Calls>
    trace(const ts::stream& s, const Calls& calls) {
        const char* const path = std::getenv("GPUSIM_TRACE");
        REQUIRE(path != nullptr);
        calls();
        s.synchronize();
        const std::size_t start = read_text(path).size();
        calls();
        s.synchronize();
        text_ = read_text(path).substr(start);
    }

    const std::string& text() const { return text_; }

    /// The lines of one kind, such as "kernel" or "alloc".
    int count(const std::string& kind) const {
        return static_cast<int>(values_after(R"("kind":")" + kind + '"').size());
    }

    int launches() const {
        return count("kernel") + count("library") + count("memset") + count("copy");
    }
    int waits() const { return count("sync") - 1; } // the last one is ours

    /// A counter of the only kernel.
    double counter(const std::string& name) const {
        const std::vector<double> values = values_after('"' + name + "\":");
        REQUIRE(values.size() == 1);
        return values[0];
    }

    /// A counter, summed over all kernels.
    double total(const std::string& name) const {
        const std::vector<double> values = values_after('"' + name + "\":");
        REQUIRE(!values.empty());
        return std::accumulate(values.begin(), values.end(), 0.0);
    }

private:
    std::vector<double> values_after(const std::string& key) const {
        std::vector<double> values;
        for (auto at = text_.find(key); at != std::string::npos; at = text_.find(key, at + 1)) {
            values.push_back(std::strtod(text_.c_str() + at + key.size(), nullptr));
        }
        return values;
    }

    std::string text_;
};
