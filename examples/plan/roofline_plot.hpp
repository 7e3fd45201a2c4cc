// The rooflines of the CPU and the chosen GPU, with the job's place under each, as SVG.
#pragma once

#include "text_report.hpp"

namespace example {

class roofline_plot {
public:
    roofline_plot(const question& q, const answer& a) {
        for (const placement* p : {&a.cpu, &a.chosen}) {
            if (p->tokens_per_second > 0) roofs_.push_back(roof_of(q, *p));
        }
        if (roofs_.empty()) throw std::runtime_error(concat("no device has ", q.job.weights));
        for (const roof& r : roofs_) {
            across_.cover(r.intensity / 2);
            across_.cover(2 * std::max(r.intensity, r.peak / r.bandwidth));
        }
        for (const roof& r : roofs_) {
            up_.cover(1.5 * r.peak);
            up_.cover(std::min({r.reached, r.peak, r.bandwidth * across_.least()}));
        }
        text(across_.from, 30,
             concat("Roofline: ", count_text(q.model.parameters), " parameters in ", q.job.weights,
                    ", ", name_in(task_names, q.job.task)),
             R"(font-size="17" font-weight="bold")");
        draw_axes();
        for (std::size_t i = 0; i < roofs_.size(); ++i) draw_roof(i);
    }

    std::string svg() const {
        return R"(<svg xmlns="http://www.w3.org/2000/svg" width="800" height="560" )"
               R"(viewBox="0 0 800 560" font-family="sans-serif" font-size="13">)"
               "\n<rect width=\"800\" height=\"560\" fill=\"white\"/>\n" +
               body_ + "</svg>\n";
    }

private:
    struct roof {
        std::string label;
        double peak, bandwidth;
        double intensity, reached; // of the job, on one device
    };

    /// Whole powers of ten, from one pixel to another.
    struct axis {
        double from, to;
        int first, last;

        void cover(double value) {
            first = std::min(first, static_cast<int>(std::floor(std::log10(value))));
            last = std::max(last, static_cast<int>(std::ceil(std::log10(value))));
        }
        double least() const { return std::pow(10, first); }
        double most() const { return std::pow(10, last); }
        double at(double value) const {
            return std::lerp(from, to, (std::log10(value) - first) / (last - first));
        }
    };

    static roof roof_of(const question& q, const placement& p) {
        const plan::device& d = p.device();
        const auto [products, attention, update] = work_of(q.model, p.job);
        const double flops = products.flops + attention.flops;
        const double peak = d.flops.at(q.job.weights);
        const double bandwidth = d.bandwidth_for(products.working_set);
        return {concat(d.name, " (", source_of(d), "): ", flops_text(peak), ", ",
                       figure(bandwidth / 1e9), " GB/s; ",
                       p.runs() ? concat("bound by ", p.step.bound_by()) : "does not fit"),
                peak, bandwidth, flops / (products.bytes + attention.bytes + update.bytes),
                flops / p.step.seconds()};
    }

    static std::string flops_text(double rate) {
        return in_units(
            rate, {{1e6, " MFLOP/s"}, {1e9, " GFLOP/s"}, {1e12, " TFLOP/s"}, {1e15, " PFLOP/s"}});
    }

    void text(double x, double y, const std::string& words, const std::string& style = "") {
        body_ += concat("<text x=\"", x, "\" y=\"", y, "\" ", style, ">");
        for (const char c : words) {
            const bool is_markup = c == '<' || c == '>' || c == '&';
            const bool is_control = static_cast<unsigned char>(c) < ' ';
            body_ += is_markup ? concat("&#", int{c}, ";") : std::string(1, is_control ? ' ' : c);
        }
        body_ += "</text>\n";
    }

    void line(double x1, double y1, double x2, double y2, const char* colour, double width) {
        body_ += concat("<line x1=\"", x1, "\" y1=\"", y1, "\" x2=\"", x2, "\" y2=\"", y2,
                        "\" stroke=\"", colour, "\" stroke-width=\"", width, "\"/>\n");
    }

    void dot(double x, double y, const char* colour) {
        body_ += concat("<circle cx=\"", x, "\" cy=\"", y, R"(" r="6" stroke="white" fill=")",
                        colour, "\"/>\n");
    }

    void draw_axes() {
        constexpr const char* grid = "#dddddd";
        for (int power = across_.first; power <= across_.last; ++power) {
            const double x = across_.at(std::pow(10, power));
            line(x, up_.from, x, up_.to, grid, 1);
            text(x, up_.from + 20, figure(std::pow(10, power)), R"(text-anchor="middle")");
        }
        for (int power = up_.first; power <= up_.last; ++power) {
            const double y = up_.at(std::pow(10, power));
            line(across_.from, y, across_.to, y, grid, 1);
            text(across_.from - 8, y + 4, flops_text(std::pow(10, power)), R"(text-anchor="end")");
        }
        text((across_.from + across_.to) / 2, up_.from + 42,
             "FLOP for each byte of memory traffic. A dot is the job's estimate on one device.",
             R"(text-anchor="middle")");
    }

    void draw_roof(std::size_t index) {
        const roof& r = roofs_[index];
        const char* const colour = index == 0 ? "#0072b2" : "#d55e00";
        const double ridge = std::max(r.peak / r.bandwidth, across_.least());
        line(across_.from, up_.at(std::min(r.peak, r.bandwidth * across_.least())),
             across_.at(ridge), up_.at(r.peak), colour, 2.5);
        line(across_.at(ridge), up_.at(r.peak), across_.to, up_.at(r.peak), colour, 2.5);
        dot(across_.at(r.intensity), up_.at(r.reached), colour);
        const double y = 515 + 22 * static_cast<double>(index);
        dot(across_.from + 6, y - 4, colour);
        text(across_.from + 20, y, r.label);
    }

    std::vector<roof> roofs_;
    axis across_{110, 760, 0, 1};
    axis up_{440, 50, 99, -99};
    std::string body_;
};

} // namespace example
