// `compile`: traces a function of arrays once for each set of shapes, rewrites its graph, and then
// runs that graph in place of the function.
#pragma once

#include <tessel/ndarray/array.hpp>

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace tessel {

/// Each optimisation can be switched off, to find a fault or to measure its worth.
struct compile_options {
    bool merge_duplicates = true; ///< computes a repeated expression once
    bool fuse_products = true;    ///< moves a bias, an addend and an activation into their product
    bool fuse_elementwise = true; ///< joins elementwise chains to each other and to reductions
    bool replay = true;           ///< captures a graph for calls that repeat
};

} // namespace tessel

namespace tessel::detail::inline TESSEL_ARRAYS {

/// The type in which an argument or a result is kept. It turns each slice into a plain array.
template <class T>
struct kept {
    using type = std::conditional_t<std::derived_from<T, ndarray>, ndarray, T>;
};

template <class T>
using kept_t = typename kept<std::remove_cvref_t<T>>::type;

template <class... T>
struct kept<std::tuple<T...>> {
    using type = std::tuple<kept_t<T>...>;
};

template <class A, class B>
struct kept<std::pair<A, B>> {
    using type = std::pair<kept_t<A>, kept_t<B>>;
};

/// Calls `on_array` for each array in nested vectors and tuples, and `on_number` with the bits of
/// all else that tells two such values apart.
template <class T, class OnArray, class OnNumber>
void for_each_leaf(T& tree, const OnArray& on_array, const OnNumber& on_number) {
    using plain = std::remove_const_t<T>;
    if constexpr (std::derived_from<plain, ndarray>) {
        on_array(tree);
    } else if constexpr (std::floating_point<plain>) {
        on_number(to_bits(static_cast<double>(tree)));
    } else if constexpr (std::integral<plain> || std::is_enum_v<plain>) {
        on_number(static_cast<std::uint64_t>(tree));
    } else if constexpr (requires { tree.capacity(); }) {
        on_number(tree.size());
        for (auto& item : tree) for_each_leaf(item, on_array, on_number);
    } else if constexpr (requires { sizeof(std::tuple_size<plain>); }) {
        std::apply([&](auto&... items) { (for_each_leaf(items, on_array, on_number), ...); }, tree);
    } else {
        static_assert(sizeof(T) == 0, "a compiled function takes and gives arrays and numbers, and "
                                      "vectors, pairs and tuples of them; capture anything else");
    }
}

template <class T, class OnArray>
void for_each_array(T& tree, const OnArray& on_array) {
    for_each_leaf(tree, on_array, [](std::uint64_t) {});
}

/// One call of a compiled function, without its C++ types.
struct flat_call {
    /// The arrays that a function gave, and its whole result with those left out.
    struct result {
        std::vector<ndarray> arrays;
        std::shared_ptr<const void> form;
    };

    std::vector<const ndarray*> arrays;
    std::vector<std::uint64_t> key;
    /// Calls the function with these in place of `arrays`.
    std::function<result(const std::vector<ndarray>&)> trace;
};

/// The graphs of one compiled function. It is defined in <tessel/engine/implementation.hpp>.
class graph_cache;

std::shared_ptr<graph_cache> make_graph_cache(const compile_options& options);

/// The result has no `form` if the call is part of a gradient or of another trace. The caller must
/// then call the function itself, so that the outer recording sees its operations.
flat_call::result run_compiled(graph_cache& cache, flat_call& call);

std::string describe_compiled(graph_cache& cache, flat_call& call, bool with_times);

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::inline TESSEL_ARRAYS {

/// What `compile` gives. Copies share their graphs, and threads may call it at the same time.
template <class F>
class compiled_function {
public:
    explicit compiled_function(F function, const compile_options& options = {})
        : function_(std::move(function)), graphs_(detail::make_graph_cache(options)) {}

    template <class... Arguments>
    auto operator()(const Arguments&... arguments) const {
        const std::tuple<const Arguments&...> all(arguments...);
        using result = decltype(call_with(all));
        detail::flat_call call = flatten(all);
        detail::flat_call::result flat = detail::run_compiled(*graphs_, call);
        if (!flat.form) return call_with(all);
        result whole = *static_cast<const result*>(flat.form.get());
        auto next = flat.arrays.begin();
        detail::for_each_array(whole, [&](ndarray& x) { x = std::move(*next++); });
        return whole;
    }

    /// The rewritten graph for arguments like these, as text. It computes nothing.
    template <class... Arguments>
    std::string explain(const Arguments&... arguments) const {
        return describe(std::tuple<const Arguments&...>(arguments...), /*with_times=*/false);
    }

    /// The same with the time of each node. It runs the graph twice, and waits for it.
    template <class... Arguments>
    std::string profile(const Arguments&... arguments) const {
        return describe(std::tuple<const Arguments&...>(arguments...), /*with_times=*/true);
    }

private:
    template <class Tuple>
    auto call_with(const Tuple& arguments) const {
        using result = decltype(std::apply(function_, arguments));
        static_assert(!std::is_void_v<result>, "a compiled function must return its results");
        return detail::kept_t<result>(std::apply(function_, arguments));
    }

    template <class Tuple>
    detail::flat_call flatten(const Tuple& arguments) const {
        static char argument_types; // its address tells this instantiation from the others
        detail::flat_call call;
        call.arrays.reserve(8);
        call.key.reserve(32);
        call.key.push_back(reinterpret_cast<std::uintptr_t>(&argument_types));
        detail::for_each_leaf(
            arguments, [&](const ndarray& x) { call.arrays.push_back(&x); },
            [&](std::uint64_t number) { call.key.push_back(number); });
        call.trace = [this, &arguments](const std::vector<ndarray>& placeholders) {
            detail::kept_t<Tuple> traced = arguments;
            auto next = placeholders.begin();
            detail::for_each_array(traced, [&](ndarray& x) { x = *next++; });
            const auto whole = std::make_shared<decltype(call_with(arguments))>(call_with(traced));
            detail::flat_call::result flat{{}, whole};
            detail::for_each_array(*whole,
                                   [&](ndarray& x) { flat.arrays.push_back(std::move(x)); });
            return flat;
        };
        return call;
    }

    template <class Tuple>
    std::string describe(const Tuple& arguments, bool with_times) const {
        detail::flat_call call = flatten(arguments);
        return detail::describe_compiled(*graphs_, call, with_times);
    }

    F function_;
    std::shared_ptr<detail::graph_cache> graphs_;
};

/// Gives a function that computes what `function` does, in fewer passes over memory. `function`
/// runs only when it meets new types, shapes or numbers, and cannot read its arrays' values.
/// It reads the arrays that it has captured anew in each call, but all else that it has captured
/// stays as it was.
template <class F>
compiled_function<F> compile(F function, const compile_options& options = {}) {
    return compiled_function<F>(std::move(function), options);
}

} // namespace tessel::inline TESSEL_ARRAYS
