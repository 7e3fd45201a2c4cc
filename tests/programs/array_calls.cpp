// Calls array functions by name for arrays.py, which compares the results with NumPy's.
//
// Each line of the input is a function and its arguments. Each line of the output has the results,
// or "error" and the message. An argument is a letter for its kind, and then fields after colons:
//
//   a:TYPE:SHAPE:STRIDES:OFFSET:HEX   an array        l:1,2   a list      t:int8   a type
//   b:1  i:-3  f:0.5  c:1,-2          numbers         n       None        s:ij->i  a string
//   r:START,STOP,STEP                 a slice         e       an ellipsis

#include "../support/processor.hpp"

#include <tessel/ndarray.hpp>

#include <charconv>
#include <functional>
#include <iostream>
#include <map>
#include <sstream>

namespace ts = tessel;
using ts::index_t;
using ts::ndarray;

namespace {

using arrays = std::vector<ndarray>;

std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream in(text);
    for (std::string part; std::getline(in, part, separator);) parts.push_back(part);
    return parts;
}

std::vector<index_t> integers(const std::string& text) {
    std::vector<index_t> numbers;
    for (const std::string& part : split(text, ',')) numbers.push_back(std::stoll(part));
    return numbers;
}

ts::dtype type_named(const std::string& name) {
    auto type = ts::dtype::boolean;
    while (to_string(type) != name) type = static_cast<ts::dtype>(static_cast<int>(type) + 1);
    return type;
}

/// One argument, which converts to whatever the function takes.
class argument {
public:
    argument(const ts::stream& s, const std::string& word)
        : kind_(word[0]), fields_(split(word + ":", ':')) {
        if (kind_ != 'a') return;
        const std::string& hex = fields_[5];
        std::vector<std::uint8_t> bytes(hex.size() / 2);
        for (std::size_t i = 0; i < bytes.size(); ++i)
            std::from_chars(&hex[2 * i], &hex[2 * i + 2], bytes[i], 16);
        const ndarray memory = ts::asarray(s, bytes);
        ts::any_view view = memory.elements();
        view.spec::operator=({type_named(fields_[1]), ts::array_shape(integers(fields_[2])),
                              ts::array_shape(integers(fields_[3]))});
        view.data += std::stoll(fields_[4]);
        array_ = ndarray(s, view);
    }

    const ndarray& array() const { return array_; }
    const std::string& text() const { return fields_[1]; }
    index_t integer() const { return std::stoll(text()); }
    int axis() const { return std::stoi(text()); }
    bool flag() const { return integer() != 0; }
    ts::array_shape shape() const { return integers(text()); }

    std::optional<int> axis_or_none() const {
        return kind_ == 'n' ? std::nullopt : std::optional(axis());
    }

    std::optional<ts::dtype> type() const {
        return kind_ == 'n' ? std::nullopt : std::optional(type_named(text()));
    }

    ts::axis_list axes() const {
        if (kind_ == 'n') return {};
        const std::vector<index_t> numbers = integers(text());
        return std::vector<int>(numbers.begin(), numbers.end());
    }

    ts::scalar number() const {
        if (kind_ == 'b') return flag();
        if (kind_ == 'i') return integer();
        const std::vector<std::string> parts = split(text(), ',');
        if (kind_ == 'f') return std::stod(parts[0]);
        return ts::complex128(std::stod(parts[0]), std::stod(parts[1]));
    }

    ts::array_or_scalar any() const {
        return kind_ == 'a' ? ts::array_or_scalar(array_) : number();
    }

    std::optional<ts::array_or_scalar> any_or_none() const {
        return kind_ == 'n' ? std::nullopt : std::optional(any());
    }

    ts::subscript subscript() const {
        if (kind_ == 'a') return array_;
        if (kind_ == 'n') return ts::newaxis;
        if (kind_ == 'e') return ts::ellipsis;
        if (kind_ == 'i') return integer();
        const std::vector<std::string> parts = split(text(), ',');
        const auto bound = [&](int i) {
            return parts[i] == "None" ? std::nullopt : std::optional<index_t>(std::stoll(parts[i]));
        };
        return ts::range(bound(0), bound(1), bound(2).value_or(1));
    }

private:
    char kind_;
    std::vector<std::string> fields_;
    ndarray array_;
};

using arguments = std::vector<argument>;

arrays arrays_from(const arguments& a, std::size_t first) {
    arrays all;
    for (std::size_t i = first; i < a.size(); ++i) all.push_back(a[i].array());
    return all;
}

std::vector<ts::subscript> subscripts_from(const arguments& a, std::size_t first) {
    std::vector<ts::subscript> all;
    for (std::size_t i = first; i < a.size(); ++i) all.push_back(a[i].subscript());
    return all;
}

std::vector<ts::pad_width> pad_widths(const argument& a) {
    const std::vector<index_t> numbers = integers(a.text());
    std::vector<ts::pad_width> widths;
    for (std::size_t i = 0; i < numbers.size(); i += 2)
        widths.push_back({numbers[i], numbers[i + 1]});
    return widths;
}

arrays listed(const ndarray& x) { return {x}; }
arrays listed(const arrays& all) { return all; }
arrays listed(const ts::topk_result& r) { return {r.values, r.indices}; }
arrays listed(const ts::unique_counts_result& r) { return {r.values, r.counts}; }
arrays listed(const ts::unique_inverse_result& r) { return {r.values, r.inverse_indices}; }
arrays listed(const ts::unique_all_result& r) {
    return {r.values, r.indices, r.inverse_indices, r.counts};
}

using function = arrays (*)(const ts::stream& s, const arguments& a, const ndarray& x);

// In an entry, `a` is the arguments, and `x` the first one's array.
#define ENTRY(name, ...)                                                                           \
    {#name, []([[maybe_unused]] const ts::stream& s, [[maybe_unused]] const arguments& a,          \
               [[maybe_unused]] const ndarray& x) { return listed(__VA_ARGS__); }}
#define CALL(name, ...) ENTRY(name, ts::name(__VA_ARGS__))
#define UNARY(name) CALL(name, x)
#define BINARY(name) CALL(name, a[0].any(), a[1].any())
#define REDUCTION(name) CALL(name, x, a[1].axes(), {.keepdims = a[2].flag()})
#define SEGMENTS(name) CALL(name, x, a[1].array(), a[2].integer())

// clang-format off
const std::map<std::string, function> functions = {
    UNARY(abs), UNARY(acos), UNARY(acosh), UNARY(asin), UNARY(asinh), UNARY(atan), UNARY(atanh),
    UNARY(bitwise_invert), UNARY(ceil), UNARY(conj), UNARY(cos), UNARY(cosh), UNARY(erf),
    UNARY(erfc), UNARY(exp), UNARY(expm1), UNARY(floor), UNARY(isfinite), UNARY(isinf),
    UNARY(isnan), UNARY(log), UNARY(log10), UNARY(log1p), UNARY(log2), UNARY(logical_not),
    UNARY(negative), UNARY(positive), UNARY(reciprocal), UNARY(round), UNARY(rsqrt), UNARY(sign),
    UNARY(signbit), UNARY(sin), UNARY(sinh), UNARY(sqrt), UNARY(square), UNARY(tan), UNARY(tanh),
    UNARY(trunc), ENTRY(real, x.real()), ENTRY(imag, x.imag()),

    BINARY(add), BINARY(atan2), BINARY(bitwise_and), BINARY(bitwise_left_shift), BINARY(bitwise_or),
    BINARY(bitwise_right_shift), BINARY(bitwise_xor), BINARY(copysign), BINARY(divide),
    BINARY(equal), BINARY(floor_divide), BINARY(greater), BINARY(greater_equal), BINARY(hypot),
    BINARY(less), BINARY(less_equal), BINARY(logaddexp), BINARY(logical_and), BINARY(logical_or),
    BINARY(logical_xor), BINARY(maximum), BINARY(minimum), BINARY(multiply), BINARY(nextafter),
    BINARY(not_equal), BINARY(pow), BINARY(remainder), BINARY(subtract),
    CALL(clip, x, a[1].any_or_none(), a[2].any_or_none()),
    CALL(where, x, a[1].any(), a[2].any()),

    CALL(arange, s, a[0].number(), a[1].number(), a[2].number(), a[3].type()),
    CALL(asarray, s, a[0].number(), a[1].type()),
    CALL(empty, s, a[0].shape(), *a[1].type()),
    CALL(zeros, s, a[0].shape(), *a[1].type()),
    CALL(ones, s, a[0].shape(), *a[1].type()),
    CALL(full, s, a[0].shape(), a[1].number(), a[2].type()),
    CALL(empty_like, x, a[1].type()),
    CALL(zeros_like, x, a[1].type()),
    CALL(ones_like, x, a[1].type()),
    CALL(full_like, x, a[1].number(), a[2].type()),
    CALL(eye, s, a[0].integer(), a[1].integer(), {a[2].integer(), *a[3].type()}),
    CALL(linspace, s, a[0].number(), a[1].number(), a[2].integer(), {a[3].type(), a[4].flag()}),
    CALL(meshgrid, arrays_from(a, 1), {a[0].flag()}),
    CALL(tril, x, a[1].integer()),
    CALL(triu, x, a[1].integer()),

    CALL(astype, x, *a[1].type()),
    ENTRY(result_type, ts::zeros(s, 1, ts::result_type(a[0].any(), a[1].any(), a[2].any()))),
    ENTRY(can_cast, ts::asarray(s, ts::can_cast(*a[0].type(), *a[1].type()))),
    ENTRY(isdtype, ts::asarray(s, ts::isdtype(*a[0].type(), a[1].text()))),
    ENTRY(finfo, [&](ts::float_info f) {
        return ts::asarray(s, {f.bits, f.eps, f.max, f.min, f.smallest_normal});
    }(ts::finfo(*a[0].type()))),
    ENTRY(iinfo, [&](ts::integer_info i) {
        return ts::asarray(s, {i.bits, i.max, i.min}, i.type);
    }(ts::iinfo(*a[0].type()))),

    CALL(broadcast_arrays, arrays_from(a, 0)),
    CALL(broadcast_to, x, a[1].shape()),
    CALL(concat, arrays_from(a, 1), a[0].axis_or_none()),
    CALL(stack, arrays_from(a, 1), a[0].axis()),
    CALL(unstack, x, a[1].axis()),
    CALL(expand_dims, x, a[1].axis()),
    CALL(squeeze, x, a[1].axes()),
    CALL(flip, x, a[1].axes()),
    CALL(moveaxis, x, a[1].axes(), a[2].axes()),
    CALL(permute_dims, x, a[1].axes()),
    CALL(reshape, x, a[1].shape()),
    CALL(repeat, x, a[1].any(), a[2].axis_or_none()),
    CALL(roll, x, a[1].shape(), a[2].axes()),
    CALL(tile, x, a[1].shape()),
    CALL(pad, x, pad_widths(a[1]), {static_cast<ts::pad_mode>(a[2].integer()), a[3].number()}),
    UNARY(matrix_transpose),

    ENTRY(getitem, x[subscripts_from(a, 1)]),
    ENTRY(setitem, (x.assign(subscripts_from(a, 2), a[1].any()), x)),
    CALL(take, x, a[1].array(), a[2].axis_or_none()),
    CALL(take_along_axis, x, a[1].array(), a[2].axis()),
    CALL(scatter, x, a[1].array(), a[2].any(), a[3].axis(), {ts::scatter_mode(a[4].integer())}),
    CALL(scatter_along_axis, x, a[1].array(), a[2].any(), a[3].axis(),
         {ts::scatter_mode(a[4].integer())}),
    SEGMENTS(segment_sum), SEGMENTS(segment_mean), SEGMENTS(segment_min), SEGMENTS(segment_max),

    REDUCTION(all), REDUCTION(any), REDUCTION(amax), REDUCTION(amin), REDUCTION(mean),
    REDUCTION(count_nonzero),
    CALL(sum, x, a[1].axes(), {a[3].type(), a[2].flag()}),
    CALL(prod, x, a[1].axes(), {a[3].type(), a[2].flag()}),
    CALL(variance, x, a[1].axes(), {a[3].number().as<double>(), a[2].flag()}),
    CALL(stddev, x, a[1].axes(), {a[3].number().as<double>(), a[2].flag()}),
    CALL(cumulative_sum, x, a[1].axis(), {a[2].type(), a[3].flag()}),
    CALL(cumulative_prod, x, a[1].axis(), {a[2].type(), a[3].flag()}),
    CALL(diff, x, a[1].axis(), {a[2].axis(), a[3].array(), a[4].array()}),

    CALL(argmax, x, a[1].axis_or_none(), {a[2].flag()}),
    CALL(argmin, x, a[1].axis_or_none(), {a[2].flag()}),
    CALL(sort, x, a[1].axis(), {a[2].flag()}),
    CALL(argsort, x, a[1].axis(), {a[2].flag()}),
    CALL(topk, x, a[1].integer(), a[2].axis(), {a[3].flag()}),
    CALL(searchsorted, x, a[1].any(), {a[2].flag(), a[3].array()}),
    UNARY(nonzero), UNARY(unique_all), UNARY(unique_counts), UNARY(unique_inverse),
    UNARY(unique_values),

    CALL(matmul, x, a[1].array()),
    CALL(tensordot, x, a[1].array(), a[2].axes(), a[3].axes()),
    CALL(vecdot, x, a[1].array(), a[2].axis()),
    CALL(einsum, a[0].text(), arrays_from(a, 1)),
};
// clang-format on

void print(const ndarray& x) {
    const ndarray packed = ts::clone(x);
    ts::any_view bytes = packed.elements();
    bytes.spec::operator=({ts::dtype::u8, {bytes.bytes()}});
    std::string hex;
    for (const std::uint8_t byte : ndarray(x.stream(), bytes).values<std::uint8_t>())
        hex.append({"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]});
    std::cout << x.type() << ':';
    for (int axis = 0; axis < x.ndim(); ++axis) std::cout << x.extent(axis) << ',';
    std::cout << ':' << hex << '\t';
}

} // namespace

int main() {
    if (lacks_requested_isa()) return exit_skipped;
    const ts::stream s;
    for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
        const std::vector<std::string> words = split(line, '\t');
        try {
            arguments given;
            for (std::size_t i = 1; i < words.size(); ++i) given.emplace_back(s, words[i]);
            const arrays results = functions.at(words[0])(s, given, given.at(0).array());
            s.synchronize();
            for (const ndarray& x : results) print(x);
        } catch (const ts::invalid_argument& e) {
            std::cout << "error " << e.what();
        }
    }
}
