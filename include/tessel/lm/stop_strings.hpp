// Ends a stream of text at the first of some strings.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tessel::detail {

/// Passes text on as soon as it cannot be the start of a stop string. If the pieces and the stop
/// strings are whole UTF-8, so is what comes out.
class stop_filter {
public:
    explicit stop_filter(std::vector<std::string> stops = {}) : stops_(std::move(stops)) {}

    /// Takes the next piece, and gives the text that is now certain to come before any stop.
    std::string push(std::string_view piece) {
        if (has_stopped_) return {};
        held_ += piece;
        // The string that ends first wins, so that the result does not depend on the pieces.
        std::pair first{std::string::npos, std::string::npos}; // its end, and its start
        for (const std::string& stop : stops_) {
            const std::size_t start = held_.find(stop);
            if (start != std::string::npos) first = std::min(first, {start + stop.size(), start});
        }
        has_stopped_ = first.second != std::string::npos;
        if (has_stopped_) return finish().substr(0, first.second);
        std::size_t certain = 0;
        while (certain < held_.size() && !starts_a_stop(std::string_view(held_).substr(certain)))
            ++certain;
        std::string text = held_.substr(0, certain);
        held_.erase(0, certain);
        return text;
    }

    /// Gives the text that is held back, once no more will come.
    std::string finish() { return std::exchange(held_, {}); }

    bool has_stopped() const { return has_stopped_; }

private:
    bool starts_a_stop(std::string_view text) const {
        return std::any_of(stops_.begin(), stops_.end(),
                           [&](const std::string& stop) { return stop.starts_with(text); });
    }

    std::vector<std::string> stops_;
    std::string held_;
    bool has_stopped_ = false;
};

} // namespace tessel::detail
