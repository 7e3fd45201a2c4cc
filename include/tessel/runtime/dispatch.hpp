// The two ways to run an op. `dispatch` finds the kernel from the operands' run-time types. The
// typed functions use `detail::call`, which knows the types, so that a header-only program compiles
// only the kernels that it names. Both go through the prologue.
#pragma once

#include <tessel/core/any_activation.hpp>
#include <tessel/runtime/misuse.hpp>
#include <tessel/runtime/prologue.hpp>

#include <algorithm>
#include <utility>
#include <vector>

namespace tessel::detail::inline TESSEL_BUILD {

template <class Op>
inline constexpr std::size_t output_count = std::size(Op::outputs);

template <class Op>
inline constexpr std::size_t input_count = 0;

template <class Op>
    requires requires { Op::inputs; }
inline constexpr std::size_t input_count<Op> = std::size(Op::inputs);

template <class Op>
concept has_repeated_inputs = requires { Op::repeated; };

/// Calls `body` with each operand, and then with the span of the repeated inputs, if the op has
/// any.
template <class Op, class Body, std::size_t... O, std::size_t... Index>
auto with_operands(any_views out, any_views in, const Body& body, std::index_sequence<O...>,
                   std::index_sequence<Index...>) {
    if constexpr (has_repeated_inputs<Op>) {
        return body(out[O]..., in[Index]..., in.subspan(sizeof...(Index)));
    } else {
        return body(out[O]..., in[Index]...);
    }
}

template <class Op, class Body>
auto with_operands(any_views out, any_views in, const Body& body) {
    return with_operands<Op>(out, in, body, std::make_index_sequence<output_count<Op>>{},
                             std::make_index_sequence<input_count<Op>>{});
}

template <class Op>
erased_op erase(const Op& op) {
    erased_op erased{&op, operands_of(op), [](const void* self, any_views out, any_views in) {
                         with_operands<Op>(out, in, [self](const auto&... all) {
                             static_cast<const Op*>(self)->validate(all...);
                         });
                     }};
    if constexpr (requires { &Op::has_work; }) {
        erased.has_work = [](any_views out, any_views in) {
            return with_operands<Op>(out, in, Op::has_work);
        };
    }
    if constexpr (requires { &Op::bytes_moved; }) {
        erased.bytes_moved = [](any_views out, any_views in) {
            return with_operands<Op>(out, in, Op::bytes_moved);
        };
    }
    return erased;
}

/// The overload of `run` for one signature, behind the type that all of an op's kernels share.
template <class Op, class Backend, class Signature, class Indices>
struct kernel_of;

template <class Op, class Backend, class... T, std::size_t... Index>
struct kernel_of<Op, Backend, op::signature<T...>, std::index_sequence<Index...>> {
    static constexpr std::size_t outputs = output_count<Op>;

    template <std::size_t Position, class Element>
    using view = typed_view<std::conditional_t<(Position < outputs), Element, const Element>>;

    static constexpr bool exists =
        has_repeated_inputs<Op> ||
        requires(const Op& op, const basic_stream<Backend>& s) { run(op, s, view<Index, T>{}...); };

    static void launch(const void* erased, const basic_stream<Backend>& s, any_views out,
                       any_views in) {
        const Op& op = *static_cast<const Op*>(erased);
        if constexpr (has_repeated_inputs<Op>) {
            run(op, s, view<Index, T>(Index < outputs ? out[Index] : in[Index - outputs])...,
                in.subspan(input_count<Op>));
        } else {
            run(op, s, view<Index, T>(Index < outputs ? out[Index] : in[Index - outputs])...);
        }
    }

    static bool accepts(any_views out, any_views in) {
        return (holds<T>(Index < outputs ? out[Index] : in[Index - outputs]) && ...);
    }

private:
    template <class Element>
    static bool holds(const spec& given) {
        if (!given.present()) return true; // the prologue refuses it, unless it is optional
        if constexpr (std::is_void_v<Element>) {
            return false;
        } else if constexpr (std::same_as<Element, any_integer>) {
            return is_integer(given.type);
        } else {
            return given.type == dtype_or_opaque<Element> && given.element_size == sizeof(Element);
        }
    }
};

template <class Op, class Backend, class Signature>
using kernel_for =
    kernel_of<Op, Backend, Signature, std::make_index_sequence<output_count<Op> + input_count<Op>>>;

/// The kernel of the first listed signature that the operands fit, or null.
template <class Op, class Backend, class... T>
kernel_fn<Backend> find_kernel(op::signature<T...> one, any_views out, any_views in) {
    using kernel = kernel_for<Op, Backend, decltype(one)>;
    return kernel::accepts(out, in) ? kernel::launch : nullptr;
}

template <class Op, class Backend, class... Signatures>
kernel_fn<Backend> find_kernel(type_list<Signatures...>, [[maybe_unused]] any_views out,
                               [[maybe_unused]] any_views in) {
    kernel_fn<Backend> found = nullptr;
    ((found = found != nullptr ? found : find_kernel<Op, Backend>(Signatures{}, out, in)), ...);
    return found;
}

template <class Op, class Types = typename Op::types>
struct all_signatures;

template <class Op, class... T>
struct all_signatures<Op, type_list<T...>> {
    using type = type_list<typename Op::template signatures<T>...>;
};

template <class Signature, class Listed>
inline constexpr bool is_among = std::same_as<Signature, Listed>;

template <class Signature, class... Listed>
inline constexpr bool is_among<Signature, type_list<Listed...>> =
    (is_among<Signature, Listed> || ...);

template <class Op, class Backend>
void dispatch_here(const Op& op, const basic_stream<Backend>& s, any_views out, any_views in) {
    const operand_table operands = operands_of(op);
    operands.check_counts(out.size(), in.size());
    operands.check_access(out, in, std::same_as<Backend, cuda>);
    const auto kernel = find_kernel<Op, Backend>(typename all_signatures<Op>::type{}, out, in);
    if (kernel == nullptr) operands.refuse_types(out, in);
    execute(erase(op), kernel, s, out, in);
}

/// Whether the compiled library holds the op, for the default back end. See TESSEL_COMPILED_OP.
template <class Op>
inline constexpr bool is_compiled = false;

template <class Op, class Backend>
concept compiled_for = is_compiled<Op> && std::same_as<Backend, default_backend>;

/// Whether the compiled library holds the op's kernel for these types of its operands.
template <class Op, class Backend, class... T>
concept compiled_with =
    compiled_for<Op, Backend> && is_among<op::signature<T...>, typename all_signatures<Op>::type>;

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::detail {

/// The compiled library's entry point. It lies outside the build's namespace, so that files from
/// any compiler and with any flags can call it.
template <class Op, class Backend>
void compiled_dispatch(const Op& op, const basic_stream<Backend>& s, any_views out, any_views in) {
    dispatch_here(op, s, out, in);
}

} // namespace tessel::detail

/// Puts an op, with all its signatures, into a family of the compiled library.
#ifdef TESSEL_COMPILED
#define TESSEL_COMPILED_OP(family, ...)                                                            \
    template <>                                                                                    \
    inline constexpr bool tessel::detail::is_compiled<tessel::op::__VA_ARGS__> =                   \
        (TESSEL_COMPILED_FAMILIES & TESSEL_FAMILY_##family) != 0;                                  \
    TESSEL_EXTERN_##family template void tessel::detail::compiled_dispatch(                        \
        const tessel::op::__VA_ARGS__&, const tessel::stream&, tessel::any_views,                  \
        tessel::any_views)
#else
#define TESSEL_COMPILED_OP(family, ...) static_assert(true)
#endif

namespace tessel::detail::inline TESSEL_BUILD {

/// `call` for operands whose types have been erased. `T...` are the types that they had.
template <class... T, class Op, class Backend>
void call_with(const Op& op, const basic_stream<Backend>& s, any_views out, any_views in) {
    if constexpr (compiled_with<Op, Backend, T...>) {
        compiled_dispatch(op, s, out, in);
    } else if constexpr (!compiles_kernels<Backend>) {
        require_kernels<Backend>();
    } else {
        using kernel = kernel_for<Op, Backend, op::signature<T...>>;
        static_assert(kernel::exists, "this op does not take that mix of element types; give its "
                                      "tensors one type with ts::cast");
        if constexpr (kernel::exists) execute<Backend>(erase(op), kernel::launch, s, out, in);
    }
}

/// An optional operand that is absent, and known to be so at compile time.
inline constexpr typed_view<void> no_operand;

/// An operand whose integers the kernel reads or writes by their run-time type.
template <class Backend, viewable X>
typed_view<any_integer> integers(const basic_stream<Backend>&, X&& x) {
    static_assert(std::integral<value_t<X>>, "indices, labels and positions must be integers");
    static_assert(std::same_as<backend_t<X>, Backend>,
                  "an op's tensors must be on its stream's back end; move them with ts::copy");
    return typed_view<any_integer>(x.view());
}

/// An optional operand, which is absent if it has no memory.
template <class View>
typed_view<typename View::element_type> unless_null(const View& x) {
    return x.data() != nullptr ? typed(x) : typed_view<typename View::element_type>{};
}

template <class X, class Backend>
concept on_backend = !viewable<X> || std::same_as<backend_t<X>, Backend>;

/// Runs `op` on tensors, views or `typed_view`s, the outputs first.
template <class Op, class Backend, class... Operands>
void call(const Op& op, const basic_stream<Backend>& s, Operands&&... operands) {
    static_assert((on_backend<Operands, Backend> && ...),
                  "an op's tensors must be on its stream's back end; move them with ts::copy");
    const any_view all[] = {any_view(operands)...};
    call_with<typename std::remove_cvref_t<Operands>::value_type...>(
        op, s, any_views(all, output_count<Op>), any_views(all).subspan(output_count<Op>));
}

/// `call` for an op with an activation. The compiled library has one form of the op for all the
/// built-in activations, which `op.erased()` gives. A header-only program compiles only its own.
template <template <class> class Op, class F, class Backend, class... Operands>
void call_activated(const Op<F>& op, const basic_stream<Backend>& s, Operands&&... operands) {
    if constexpr (built_in_activation<F> &&
                  compiled_with<Op<any_activation>, Backend,
                                typename std::remove_cvref_t<Operands>::value_type...>) {
        call(op.erased(), s, operands...);
    } else {
        if constexpr (compiles_kernels<Backend>) require_kernels<Backend, F>();
        call(op, s, operands...);
    }
}

/// A span that braces can make too, for the length of a call.
template <class T>
struct list_of : std::span<const T> {
    list_of(const std::initializer_list<T>& items)
        : std::span<const T>(items.begin(), items.size()) {}

    template <class Range>
        requires std::convertible_to<const Range&, std::span<const T>>
    list_of(const Range& items) : std::span<const T>(items) {}
};

inline std::vector<any_view> without_memory(std::span<const spec> specs) {
    std::vector<any_view> views(specs.size());
    for (std::size_t i = 0; i < specs.size(); ++i) views[i].spec::operator=(specs[i]);
    return views;
}

/// Whether the operands fit a listed signature. Unlike `find_kernel`, it compiles no kernel.
template <class Op, class... T>
bool has_signature(op::signature<T...> one, any_views out, any_views in) {
    return kernel_for<Op, cpu, decltype(one)>::accepts(out, in);
}

template <class Op, class... Signatures>
bool has_signature(type_list<Signatures...>, [[maybe_unused]] any_views out,
                   [[maybe_unused]] any_views in) {
    return (has_signature<Op>(Signatures{}, out, in) || ...);
}

template <class Op>
std::vector<spec> infer_outputs(const Op& op, std::span<const spec> inputs) {
    const operand_table operands = operands_of(op);
    operands.check_counts(output_count<Op>, inputs.size());
    const std::vector<any_view> in = without_memory(inputs);
    operands.check_ranks({}, in);
    const auto inferred = with_operands<Op>(
        {}, in, [&](const auto&... all) { return op.infer(all...); }, std::index_sequence<>{},
        std::make_index_sequence<input_count<Op>>{});
    std::vector<spec> outputs;
    if constexpr (output_count<Op> == 1) {
        outputs.push_back(inferred);
    } else {
        outputs.assign(inferred.begin(), inferred.end());
    }
    const std::vector<any_view> out = without_memory(outputs);
    if (!has_signature<Op>(typename all_signatures<Op>::type{}, out, in))
        operands.refuse_types(out, in);
    with_operands<Op>(out, in, [&](const auto&... all) { op.validate(all...); });
    return outputs;
}

} // namespace tessel::detail::inline TESSEL_BUILD

namespace tessel::inline TESSEL_BUILD {

/// `dispatch(op::softmax{}, s, {y}, {x})`, with braces or containers of views.
///
/// Runs an op on views whose element types and ranks are known only at run time. It makes the same
/// checks as the op's typed function, and throws `invalid_argument` if the op has no kernel for the
/// types. Without the compiled library, a call compiles all the kernels of the op. Optional
/// inputs at the end may be left out.
template <class Op, class Backend>
void dispatch(const Op& op, const basic_stream<Backend>& s, detail::list_of<any_view> outputs,
              detail::list_of<any_view> inputs) {
    constexpr std::size_t listed = detail::input_count<Op>;
    if (detail::operands_of(op).leaves_out_optional(inputs.size())) {
        std::array<any_view, listed> all;
        std::copy(inputs.begin(), inputs.end(), all.begin());
        return dispatch(op, s, outputs, all);
    }
    if constexpr (detail::compiled_for<Op, Backend>) {
        detail::compiled_dispatch(op, s, outputs, inputs);
    } else if constexpr (!detail::compiles_kernels<Backend>) {
        detail::require_kernels<Backend>();
    } else {
        detail::dispatch_here(op, s, outputs, inputs);
    }
}

/// The specs of the outputs that `op` gives for these inputs, in row-major order. It makes the
/// checks of `dispatch` that need no memory and no stream.
template <class Op>
std::vector<spec> infer(const Op& op, detail::list_of<spec> inputs) {
    constexpr bool can_infer = requires { &Op::infer; };
    static_assert(can_infer,
                  "this op has no infer, as its caller chooses the outputs' types or shapes");
    if constexpr (can_infer) {
        return detail::infer_outputs(op, inputs);
    } else {
        return {};
    }
}

} // namespace tessel::inline TESSEL_BUILD
