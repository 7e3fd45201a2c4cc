// Lists the arrays of a safetensors, .npy, .npz or IDX file, with their statistics or as JSON.
#include "common/command_line.hpp"

#include <tessel/io/array_file.hpp>
#include <tessel/io/zlib.hpp>

#include <array>
#include <cmath>

namespace ts = tessel;
using ts::detail::json_quoted;

namespace {

std::string number_text(double number) {
    char text[32];
    std::snprintf(text, sizeof text, "%.6g", number);
    return text;
}

/// Those of the finite elements, and a count of the others.
class statistics {
public:
    explicit statistics(const ts::array& whole) {
        // In pieces, as doubles for all of a large array would dwarf it.
        constexpr ts::index_t most = 1 << 14;
        const auto size = static_cast<ts::index_t>(size_of(whole.type));
        for (ts::index_t first = 0; first < whole.size(); first += most) {
            const ts::index_t count = std::min(most, whole.size() - first);
            const auto start = whole.bytes.begin() + first * size;
            const ts::array piece{{whole.type, {count}}, {start, start + count * size}, {}};
            for (const double value : piece.values<double>()) add(value);
        }
    }

    std::string least() const { return shown(least_); }
    std::string greatest() const { return shown(greatest_); }
    std::string mean() const { return shown(origin_ + sum_ / finite_); }

    std::string deviation() const {
        return shown(std::sqrt(std::max(squares_ - sum_ * sum_ / finite_, 0.0L) / finite_));
    }

    ts::index_t nans = 0;
    ts::index_t infinities = 0;

private:
    void add(double value) {
        if (!std::isfinite(value))
            return static_cast<void>(++(std::isnan(value) ? nans : infinities));
        if (finite_++ == 0) origin_ = least_ = greatest_ = value;
        least_ = std::min(least_, value);
        greatest_ = std::max(greatest_, value);
        sum_ += value - origin_;
        squares_ += (value - origin_) * (value - origin_);
    }

    std::string shown(long double number) const {
        return finite_ > 0 ? number_text(static_cast<double>(number)) : "-";
    }

    ts::index_t finite_ = 0;
    double least_ = 0;
    double greatest_ = 0;
    // Sums are taken from the first element, or a large mean would cancel the deviation.
    long double origin_ = 0;
    long double sum_ = 0;
    long double squares_ = 0;
};

std::string shape_text(const ts::array& a) {
    std::string text;
    for (const ts::index_t extent : a.shape)
        text += (text.empty() ? "" : ", ") + std::to_string(extent);
    return "[" + text + "]";
}

/// A file's text with its control characters escaped, as they would drive the terminal.
std::string printable(const std::string& text) {
    const bool is_plain =
        std::none_of(text.begin(), text.end(), [](unsigned char c) { return c < ' '; });
    return is_plain && !text.empty() ? text : json_quoted(text);
}

std::size_t characters_in(const std::string& utf8) {
    return std::count_if(utf8.begin(), utf8.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

std::string as_table(const ts::array_file& file) {
    using row = std::array<std::string, 9>;
    std::vector<row> rows{{"name", "type", "shape", "min", "max", "mean", "std", "nan", "inf"}};
    for (const std::string& name : file.names()) {
        const ts::array a = file.read(name);
        const statistics found(a);
        rows.push_back({printable(name), to_string(a.type), shape_text(a), found.least(),
                        found.greatest(), found.mean(), found.deviation(),
                        std::to_string(found.nans), std::to_string(found.infinities)});
    }
    constexpr std::size_t widest = 100; // one long name must not pad every row
    std::array<std::size_t, 9> widths{};
    for (const row& cells : rows) {
        for (std::size_t i = 0; i < cells.size(); ++i)
            widths[i] = std::clamp(characters_in(cells[i]), widths[i], widest);
    }
    std::string text;
    for (const row& cells : rows) {
        for (std::size_t i = 0; i < cells.size(); ++i) {
            const std::string gap(widths[i] - std::min(widths[i], characters_in(cells[i])), ' ');
            const bool is_number = i >= 3;
            text += (i > 0 ? "  " : "") + (is_number ? gap + cells[i] : cells[i] + gap);
        }
        text += '\n';
    }
    for (const auto& [key, value] : file.metadata())
        text += "metadata " + printable(key) + ": " + printable(value) + '\n';
    return text;
}

std::string as_json(const ts::array_file& file) {
    std::string text = "{";
    for (const std::string& name : file.names()) {
        const ts::array a = file.read(name);
        const auto crc = crc32_z(0, reinterpret_cast<const Bytef*>(a.bytes.data()), a.bytes.size());
        text += (text.size() > 1 ? ",\n " : "") + json_quoted(name) + R"(: {"dtype": ")" +
                to_string(a.type) + R"(", "shape": )" + shape_text(a) + R"(, "crc32": )" +
                std::to_string(crc) + "}";
    }
    return text + "}\n";
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, "inspect FILE [--json]", [](auto& arguments) {
        const bool json = arguments.flag("--json");
        const std::string path = arguments.positional("FILE");
        arguments.finish();
        const ts::array_file file(path, ts::zlib());
        // Nothing is printed until every array has been read, so a bad file gives no half result.
        const std::string text = json ? as_json(file) : as_table(file);
        if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
            throw std::runtime_error("the output cannot be written");
        return 0;
    });
}
