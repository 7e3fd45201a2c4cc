// A progress bar and a loss curve.
#pragma once

#include <tessel/io/atomic_file.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>

#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include <unistd.h>

namespace example {

/// Draws on standard error if that is a terminal, and wipes itself out at the end.
class progress_bar {
public:
    progress_bar(std::int64_t epoch, bool wanted)
        : progress_bar("epoch " + std::to_string(epoch), wanted) {}
    explicit progress_bar(std::string label, bool wanted = true)
        : label_(std::move(label)), on_terminal_(wanted && isatty(STDERR_FILENO) != 0) {}
    progress_bar(const progress_bar&) = delete;
    progress_bar& operator=(const progress_bar&) = delete;

    ~progress_bar() {
        if (on_terminal_) std::fputs("\r\033[K", stderr);
    }

    void show(std::int64_t done, std::int64_t total) {
        if (!on_terminal_ || clock::now() < next_draw_) return;
        next_draw_ = clock::now() + std::chrono::milliseconds(50);
        std::string bar(30 * done / total, '#');
        bar.resize(30, '.');
        const std::string line =
            "\r" + label_ + " [" + bar + "] " + std::to_string(done) + "/" + std::to_string(total);
        std::fputs(line.c_str(), stderr);
    }

private:
    using clock = std::chrono::steady_clock;

    std::string label_;
    bool on_terminal_;
    clock::time_point next_draw_;
};

/// Draws each step's loss, averaged down to about 200 points, against epochs or, if those
/// have one step, against steps.
inline void write_loss_curve(const std::string& path, const std::vector<float>& losses,
                             std::int64_t steps_per_epoch) {
    constexpr double left = 60, right = 620, top = 20, bottom = 350;
    const std::int64_t steps = std::ssize(losses);
    const std::int64_t window = std::max<std::int64_t>(1, steps / 200);
    double highest = 0.5;
    for (const float loss : losses)
        highest = std::isfinite(loss) ? std::max<double>(highest, loss) : highest;
    highest = std::ceil(2 * highest) / 2;
    const auto x = [&](std::int64_t step) {
        return left + (right - left) * static_cast<double>(step) / static_cast<double>(steps);
    };
    const auto y = [&](double loss) {
        return bottom - (bottom - top) * std::min(highest, loss) / highest;
    };

    std::ostringstream svg;
    const auto label = [&](double at_x, double at_y, auto text) {
        svg << "<text x='" << at_x << "' y='" << at_y << "'>" << text << "</text>\n";
    };
    svg << "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='400' text-anchor='middle' "
           "font-family='sans-serif' font-size='13'>\n<rect width='640' height='400' "
           "fill='white'/>\n";
    for (int line = 0; line <= 5; ++line) {
        const double level = highest * line / 5;
        svg << "<path stroke='#ddd' d='M" << left << ' ' << y(level) << 'H' << right << "'/>\n";
        label(left - 22, y(level) + 4, level);
    }
    const std::int64_t epochs = steps / steps_per_epoch;
    for (std::int64_t epoch = 0; epoch <= epochs;
         epoch += std::max<std::int64_t>(1, (epochs + 9) / 10)) {
        label(x(epoch * steps_per_epoch), bottom + 20, epoch);
    }
    label((left + right) / 2, bottom + 42,
          steps_per_epoch == 1 ? "training loss by step" : "training loss by epoch");
    svg << "<polyline fill='none' stroke='#1f6feb' stroke-width='2' points='";
    for (std::int64_t step = 0; step + window <= steps; step += window) {
        const double sum =
            std::accumulate(losses.begin() + step, losses.begin() + step + window, 0.0);
        svg << x(step + window) << ',' << y(sum / static_cast<double>(window)) << ' ';
    }
    tessel::atomic_file file(path);
    file.write(svg.str() + "'/>\n</svg>\n");
    file.commit();
}

} // namespace example
