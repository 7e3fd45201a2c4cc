// NIST's Matrix Market format: a banner, a line with the size, and then an entry on each line.
#pragma once

#include <tessel/io/excerpt.hpp>
#include <tessel/io/formats/identify.hpp>
#include <tessel/io/formats/sparse_entries.hpp>
#include <tessel/io/parse_number.hpp>

#include <cmath>
#include <string>
#include <string_view>
#include <unordered_set>

namespace tessel::detail::matrix_market {

inline constexpr std::size_t max_line_bytes = std::size_t{1} << 20;

/// The lines and words of a file, which it reads and unpacks a piece at a time.
class word_reader {
public:
    word_reader(const shared_file& file, const compression& codec)
        : in_(whole(file, codec), codec, file->name()),
          byte_limit_(is_gzipped(*file) ? codec.max_unpacked_bytes : file->size()) {
        read_more();
        unread_ = without_bom(unread_);
    }

    /// The first bytes that have not been read.
    std::string_view head() const { return unread_.substr(0, telling_bytes); }
    index_t line_number() const { return line_number_; }

    /// Moves to the next line that has a word. A line ends with LF, CRLF or CR.
    bool next_line() {
        for (line_ = {}; !has_word(); ++line_number_) {
            std::size_t end = line_end();
            // The byte after a CR may be the LF that belongs to it.
            while (end + 1 >= unread_.size() && end <= max_line_bytes && read_more())
                end = line_end();
            if (unread_.empty()) return false;
            if (end > max_line_bytes)
                in_.refuse("line ", line_number_ + 1, ": it is over the limit of ", max_line_bytes,
                           " bytes");
            line_ = unread_.substr(0, end);
            unread_.remove_prefix(end);
            unread_.remove_prefix(unread_.starts_with("\r\n") ? 2 : unread_.empty() ? 0 : 1);
        }
        return true;
    }

    /// The same, but past comments too.
    bool next_data_line() {
        while (next_line()) {
            if (line_[0] != '%') return true;
        }
        return false;
    }

    bool has_word() {
        while (!line_.empty() && is_space(line_[0])) line_.remove_prefix(1);
        return !line_.empty();
    }

    std::string_view word(const char* what) {
        if (!has_word()) refuse(what, " is missing");
        std::size_t length = 0;
        while (length < line_.size() && !is_space(line_[length])) ++length;
        return std::exchange(line_, line_.substr(length)).substr(0, length);
    }

    std::string lowercase_word(const char* what) {
        std::string text(word(what));
        for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
        return text;
    }

    index_t whole_number(const char* what, index_t least, index_t most) {
        const std::string_view text = word(what);
        index_t number = 0;
        // MATLAB's ASCII files have indices such as 1.0000000e+00.
        if (double real = 0; parse(text, number) != std::errc{}) {
            if (parse(text, real) != std::errc{} || real != std::floor(real))
                refuse(what, " must be a whole number, not ", excerpt(text));
            number = std::abs(real) < 1e18 ? static_cast<index_t>(real) : least - 1;
        }
        if (number < least || number > most)
            refuse(what, " must be from ", least, " to ", most, ", not ", excerpt(text));
        return number;
    }

    double real_number() {
        const std::string_view text = word("the value");
        double number = 0;
        if (parse(text, number) == std::errc{}) return number;
        std::string respelled(text); // Fortran writes 1.5D+02
        for (char& c : respelled) c = c == 'D' || c == 'd' || c == 'E' ? 'e' : c;
        const std::errc problem = parse(respelled, number);
        if (problem == std::errc::invalid_argument)
            refuse("the value must be a number, not ", excerpt(text));
        if (problem == std::errc{}) return number;
        if (respelled.find("e-") == std::string::npos) refuse(excerpt(text), " is out of range");
        return 0;
    }

    void end_line() {
        if (has_word() && line_[0] != '%') refuse("there is extra text: ", excerpt(line_));
    }

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        in_.refuse("line ", line_number_, ": ", parts...);
    }

private:
    static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; }

    static bool is_gzipped(const input_file& file) {
        return file.size() >= 2 && file.read(0, 2) == "\x1f\x8b";
    }

    static file_part whole(const shared_file& file, const compression& codec) {
        if (is_gzipped(*file) && codec.unpacker == nullptr)
            file->refuse("this is gzipped; include <tessel/io/zlib.hpp>, link tessel::zlib, and "
                         "pass {.codec = ts::zlib()}");
        return {file, 0, file->size(), is_gzipped(*file) ? packing::gzip : packing::none};
    }

    template <class T>
    static std::errc parse(std::string_view text, T& number) {
        if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
        const auto [end, problem] = parse_number(text.data(), text.data() + text.size(), number);
        return end == text.data() + text.size() ? problem : std::errc::invalid_argument;
    }

    std::size_t line_end() const {
        std::size_t end = 0;
        while (end < unread_.size() && unread_[end] != '\n' && unread_[end] != '\r') ++end;
        return end;
    }

    bool read_more() {
        constexpr std::size_t piece = std::size_t{1} << 16;
        const std::size_t kept = unread_.size();
        buffer_.erase(0, buffer_.size() - kept);
        buffer_.resize(kept + piece);
        buffer_.resize(kept +
                       in_.read_some(std::as_writable_bytes(std::span(buffer_).last(piece))));
        check_limit(in_.source(), in_.position(), "unpacked bytes; ts::zlib(limit) sets another",
                    byte_limit_);
        unread_ = buffer_;
        return buffer_.size() > kept;
    }

    part_reader in_;
    std::uint64_t byte_limit_;
    std::string buffer_;
    std::string_view unread_; // the end of the buffer
    std::string_view line_;   // what is left of this line
    index_t line_number_ = 0;
};

class parser {
public:
    parser(const shared_file& file, const compression& codec) : in_(file, codec) {
        const std::string head(in_.head());
        const std::string first = in_.next_line() ? in_.lowercase_word("the banner") : "";
        if (first != "%%matrixmarket" && first != "%matrixmarket")
            file->refuse(describe_stranger(head, "a Matrix Market file"));
        read_banner();
    }

    /// Memory grows with the entries that are there, and not with the count that the file claims.
    sparse_entries read(index_t max_extent) && {
        if (!in_.next_data_line()) in_.refuse("the file ends before the matrix's size");
        const index_t most = (std::min)(max_extent, most_sparse_entries);
        found_.rows = in_.whole_number("the number of rows (see max_extent)", 0, most);
        found_.columns = in_.whole_number("the number of columns (see max_extent)", 0, most);
        if (mirror_ != 0 && found_.rows != found_.columns)
            in_.refuse("a symmetric matrix must be square, not ", found_.rows, " by ",
                       found_.columns);
        expected_ = is_dense_ ? dense_count()
                              : in_.whole_number("the number of entries", 0, most_sparse_entries);
        in_.end_line();
        is_dense_ ? read_columns() : read_coordinates();
        if (in_.next_data_line())
            in_.refuse("there is more than the ", expected_, " entries that the file announces");
        return std::move(found_);
    }

private:
    void read_banner() {
        const auto one_of = [&](const char* what, std::initializer_list<std::string_view> known) {
            std::string word = in_.lowercase_word(what);
            if (word == "complex") in_.refuse("complex matrices are not supported");
            if (std::find(known.begin(), known.end(), word) == known.end())
                in_.refuse(what, " must be one of ", excerpts(known), ", not ", excerpt(word));
            return word;
        };
        one_of("the object", {"matrix"});
        is_dense_ = one_of("the format", {"coordinate", "array"}) == "array";
        has_values_ = one_of("the field", {"real", "integer", "pattern", "double",
                                           "unsigned-integer"}) != "pattern";
        if (is_dense_ && !has_values_) in_.refuse("an array cannot be a pattern");
        if (!in_.has_word()) return;
        const std::string symmetry =
            one_of("the symmetry", {"general", "symmetric", "skew-symmetric", "hermitian"});
        mirror_ = symmetry == "general" ? 0 : symmetry == "skew-symmetric" ? -1 : 1;
    }

    index_t dense_count() const {
        return mirror_ == 0 ? found_.rows * found_.columns
                            : found_.rows * (found_.rows + mirror_) / 2;
    }

    void start_entry(index_t number) {
        if (!in_.next_data_line())
            in_.refuse("the file is truncated: it ends after ", number, " of ", expected_,
                       " entries");
    }

    void read_coordinates() {
        for (index_t number = 0; number < expected_; ++number) {
            start_entry(number);
            const index_t row = in_.whole_number("the row", 1, found_.rows) - 1;
            const index_t column = in_.whole_number("the column", 1, found_.columns) - 1;
            const double value = has_values_ ? in_.real_number() : 1;
            in_.end_line();
            if (mirror_ != 0 && row != column) check_not_mirrored(row, column);
            add(row, column, value);
        }
    }

    /// The array format lists each column, or its part in the lower triangle.
    void read_columns() {
        for (index_t column = 0, number = 0; number < expected_; ++column) {
            const index_t top = mirror_ == 0 ? 0 : mirror_ > 0 ? column : column + 1;
            for (index_t row = top; row < found_.rows; ++row, ++number) {
                if (!in_.has_word() || number == 0) start_entry(number);
                if (const double value = in_.real_number(); value != 0) add(row, column, value);
            }
        }
        in_.end_line();
    }

    /// Either triangle may hold an entry. If both did, mirroring them would double it.
    void check_not_mirrored(index_t row, index_t column) {
        (row > column ? has_lower_ : has_upper_) = true;
        if (!has_lower_ || !has_upper_) return;
        if (listed_.empty()) { // each entry so far is followed by its mirror image
            for (std::size_t i = 0; i < found_.values.size(); ++i) {
                if (found_.row_of[i] == found_.column_of[i]) continue;
                listed_.insert(found_.row_of[i] * found_.columns + found_.column_of[i]);
                ++i;
            }
        }
        if (listed_.contains(column * found_.columns + row)) {
            in_.refuse("a symmetric file lists only one of (", row + 1, ", ", column + 1, ") and (",
                       column + 1, ", ", row + 1, "); to list both, call it general");
        }
        listed_.insert(row * found_.columns + column);
    }

    void add(index_t row, index_t column, double value) {
        if (mirror_ < 0 && row == column && value != 0)
            in_.refuse("a skew-symmetric matrix has only zeros on its diagonal");
        found_.add_entry(row, column, value);
        if (mirror_ != 0 && row != column) found_.add_entry(column, row, mirror_ * value);
        if (std::ssize(found_.values) > most_sparse_entries)
            in_.refuse("the matrix is over the limit of ", most_sparse_entries, " entries");
    }

    word_reader in_;
    bool is_dense_ = false;
    bool has_values_ = true;
    int mirror_ = 0; // the factor of an entry's mirror image
    index_t expected_ = 0;
    sparse_entries found_;
    bool has_lower_ = false;
    bool has_upper_ = false;
    std::unordered_set<index_t> listed_; // only once both triangles have been seen
};

} // namespace tessel::detail::matrix_market
