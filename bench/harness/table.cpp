#include "harness/table.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <set>

namespace bench {
namespace {

using row = std::vector<std::string>;
using seconds_by_column = std::map<std::string, double>;

const std::string best_peer = "best peer";

std::string format(const char* pattern, auto... values) {
    char text[64];
    std::snprintf(text, sizeof text, pattern, values...);
    return text;
}

std::string format_time(double seconds) {
    return seconds < 1e-3 ? format("%.2f us", seconds * 1e6) : format("%.2f ms", seconds * 1e3);
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double geometric_mean(const std::vector<double>& values) {
    double sum = 0;
    for (const double value : values) sum += std::log(value);
    return std::exp(sum / static_cast<double>(values.size()));
}

seconds_by_column times_of_case(const std::string& prefix, const timings& times) {
    seconds_by_column columns;
    const auto keep_faster = [&](const std::string& column, double seconds) {
        double& kept = columns.try_emplace(column, seconds).first->second;
        kept = std::min(kept, seconds);
    };
    for (const auto& [name, rounds] : times) {
        if (!name.starts_with(prefix)) continue;
        const std::string implementation = name.substr(prefix.size());
        const std::string column = implementation.substr(0, implementation.find(':'));
        keep_faster(column, median(rounds));
        if (column != subject) keep_faster(best_peer, median(rounds));
    }
    return columns;
}

void print_rows(const std::vector<row>& rows) {
    std::vector<int> widths(rows.front().size());
    for (const row& cells : rows) {
        for (std::size_t i = 0; i < cells.size(); ++i) {
            widths[i] = std::max(widths[i], static_cast<int>(cells[i].size()));
        }
    }
    for (const row& cells : rows) {
        std::printf("| %-*s |", widths[0], cells[0].c_str());
        for (std::size_t i = 1; i < cells.size(); ++i) {
            std::printf(" %*s |", widths[i], cells[i].c_str());
        }
        if (&cells == &rows.front()) {
            std::printf("\n| %s |", std::string(widths[0], '-').c_str());
            for (std::size_t i = 1; i < cells.size(); ++i) {
                std::printf(" %s: |", std::string(widths[i] - 1, '-').c_str());
            }
        }
        std::printf("\n");
    }
}

} // namespace

void print_table(const std::string& name, const group_entry& group, const timings& times) {
    std::vector<std::pair<const case_entry*, seconds_by_column>> cases;
    std::set<std::string> columns;
    for (const case_entry& entry : group.cases) {
        seconds_by_column seconds = times_of_case(benchmark_name(name, entry, ""), times);
        if (!seconds.contains(std::string(subject))) continue;
        for (const auto& [column, _] : seconds) columns.insert(column);
        cases.emplace_back(&entry, std::move(seconds));
    }
    if (cases.empty()) return;

    columns.erase(std::string(subject));
    columns.erase(best_peer);
    row peers(columns.begin(), columns.end());
    if (peers.size() > 1) peers.push_back(best_peer);

    std::vector<row> rows{{name, "tessel", "rate"}};
    for (const std::string& peer : peers) rows.back().push_back("vs " + peer);

    std::map<std::string, std::vector<double>> ratios;
    for (const auto& [entry, seconds] : cases) {
        const double own = seconds.at(std::string(subject));
        const auto [amount, unit] = entry->amount;
        row cells{entry->name, format_time(own), format("%.1f G%s/s", amount / own / 1e9, unit)};
        for (const std::string& peer : peers) {
            const bool timed = seconds.contains(peer);
            if (timed) ratios[peer].push_back(seconds.at(peer) / own);
            cells.push_back(timed ? format("%.2f", ratios[peer].back()) : "-");
        }
        rows.push_back(std::move(cells));
    }

    if (!peers.empty()) rows.push_back({"geometric mean", "", ""});
    for (const std::string& peer : peers) {
        rows.back().push_back(format("%.2f", geometric_mean(ratios[peer])));
    }
    std::printf("\n");
    print_rows(rows);
}

} // namespace bench
