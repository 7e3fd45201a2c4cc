// Modules that hold others, named "0", "1" and so on.
#pragma once

#include <tessel/nn/module.hpp>

#include <deque>
#include <functional>

namespace tessel::modules::inline TESSEL_ARRAYS {

/// PyTorch's `ModuleList`, for modules of one type.
template <class Module>
class list : public nn::module {
public:
    explicit list(const nn::scope& where) : module(where) {}

    /// `count` modules, each made from `arguments` and with weights of its own.
    template <class... Arguments>
    list(const nn::scope& where, index_t count, const Arguments&... arguments) : module(where) {
        if (count < 0) detail::fail("list", "it cannot hold ", count, " modules");
        for (index_t i = 0; i < count; ++i) add(arguments...);
    }

    /// Appends a module that is made from its scope and `arguments`.
    template <class... Arguments>
    Module& add(Arguments&&... arguments) {
        return items().emplace_back(child(std::to_string(size())),
                                    std::forward<Arguments>(arguments)...);
    }

    index_t size() const { return std::ssize(items()); }

    /// A negative index counts from the back.
    Module& operator[](index_t index) const {
        if (index < -size() || index >= size())
            detail::fail("list", "there is no module ", index, " among ", size());
        return items()[static_cast<std::size_t>(index < 0 ? index + size() : index)];
    }

    auto begin() const { return items().begin(); }
    auto end() const { return items().end(); }

private:
    std::deque<Module>& items() const {
        refuse_if_moved_from();
        return *items_;
    }

    std::shared_ptr<std::deque<Module>> items_ = std::make_shared<std::deque<Module>>();
};

/// PyTorch's `Sequential`: modules and functions, each from one array to one array.
class sequential : public nn::module {
public:
    using function = std::function<ndarray(const ndarray&)>;

    explicit sequential(const nn::scope& where) : module(where) {}

    /// Appends a module that is made from its scope and `arguments`. Options need their type's
    /// name.
    template <class Module, class... Arguments>
    sequential& add(Arguments&&... arguments) {
        const auto made = std::make_shared<Module>(child(std::to_string(size())),
                                                   std::forward<Arguments>(arguments)...);
        return add([made](const ndarray& x) -> ndarray { return (*made)(x); });
    }

    /// Appends a function without parameters, such as `relu{}`. It takes a number, as in PyTorch.
    template <std::convertible_to<function> Function>
    sequential& add(Function step) {
        static_assert(!std::derived_from<Function, nn::module>,
                      "a module needs its place in the model; use add<Module>(arguments...)");
        steps().emplace_back(std::move(step));
        return *this;
    }

    index_t size() const { return std::ssize(steps()); }

    /// With no steps, it gives `x`.
    ndarray operator()(ndarray x) const {
        for (const function& step : steps()) x = step(x);
        return x;
    }

private:
    std::vector<function>& steps() const {
        refuse_if_moved_from();
        return *steps_;
    }

    std::shared_ptr<std::vector<function>> steps_ = std::make_shared<std::vector<function>>();
};

} // namespace tessel::modules::inline TESSEL_ARRAYS
