// The tree behind `nn::module`.
#pragma once

#include <tessel/ndarray/io.hpp>
#include <tessel/nn/impl/any_parameter.hpp>
#include <tessel/nn/module.hpp>

#include <atomic>
#include <ostream>
#include <unordered_set>

namespace tessel::detail::inline TESSEL_ARRAYS {

/// What all the modules of a model share.
struct model_settings {
    stream queue;
    dtype type;
    random_key key;
};

struct module_node {
    /// The members of the user's struct keep a child alive, so one that is replaced drops out.
    struct child {
        std::string name;
        std::weak_ptr<module_node> node;
    };

    std::shared_ptr<model_settings> model;
    bool training = true;
    std::string description;
    std::vector<std::function<void(module_contents&, const std::string&)>> parts;
    std::vector<child> children;
    replaced_tensors replaced;

    /// Calls `visit(node, prefix)` for this node and then for all below it.
    void walk(const std::function<void(module_node&, const std::string&)>& visit,
              const std::string& prefix = "") {
        visit(*this, prefix);
        std::unordered_set<std::string> names;
        for (const child& one : children) {
            const std::shared_ptr<module_node> below = one.node.lock();
            if (!below) continue;
            if (!names.insert(one.name).second)
                fail("module", "two modules are named ", prefix, one.name,
                     "; give each its own child(name), and keep no copy of a replaced one");
            below->walk(visit, concat(prefix, one.name, "."));
        }
    }

    module_contents contents() {
        module_contents all;
        walk([&](module_node& one, const std::string& prefix) {
            for (const auto& list : one.parts) list(all, prefix);
        });
        return all;
    }
};

inline void check_member_name(const std::string& name) {
    if (name.empty() || name.find('.') != std::string::npos)
        fail("module", "a name must not be empty or hold a dot, but one is \"", name, "\"");
}

/// Refuses a name that one of the module's own parameters or buffers has already.
inline void check_new_name(const module_node& owner, const std::string& name) {
    check_member_name(name);
    module_contents own;
    for (const auto& list : owner.parts) list(own, "");
    const auto has_it = [&](const auto& one) { return one.name == name; };
    if (std::any_of(own.parameters.begin(), own.parameters.end(), has_it) ||
        std::any_of(own.constants.begin(), own.constants.end(), has_it))
        fail("module", "two parameters or buffers are named ", name);
}

inline void check_fits_model(const model_settings& model, const std::string& name, dtype type,
                             const stream& s) {
    if (type != model.type)
        fail("module", name, " computes in ", type, ", but the model in ", model.type);
    if (s != model.queue) fail("module", name, " is on another stream than the model");
}

inline std::vector<nn::any_named_parameter> each_once(std::vector<nn::any_named_parameter> all) {
    std::unordered_set<const void*> seen;
    std::erase_if(all, [&](const auto& p) { return !seen.insert(p.identity()).second; });
    return all;
}

inline index_t count_elements(const std::vector<nn::any_named_parameter>& all,
                              bool only_trainable) {
    index_t count = 0;
    for (const auto& p : each_once(all)) count += only_trainable && !p.trainable() ? 0 : p.size();
    return count;
}

/// Drops the names that `file` lacks, of parameters that it has under another. Hugging Face's files
/// hold a tied weight only once.
inline module_contents without_absent_aliases(module_contents all, const array_file& file) {
    const std::string prefix = is_checkpoint(file) ? model_prefix : "";
    std::unordered_set<const void*> present;
    for (const auto& p : all.parameters) {
        if (file.contains(prefix + p.name)) present.insert(p.identity());
    }
    std::erase_if(all.parameters, [&](const auto& p) {
        return !file.contains(prefix + p.name) && present.contains(p.identity());
    });
    return all;
}

/// The entry for a contiguous array of a type that `add_buffer` takes.
inline state_entry buffer_state(const ndarray& x, const std::string& name) {
    const auto entry_as = [&]<class T>(T) {
        const any_dims shape = x.shape();
        return state_of(x.stream(), name, reshape(x, -1).as<T, 1>(),
                        {shape.values, shape.values + shape.rank});
    };
    const state_entry entry = is_float(x.type())       ? visit_real(x.type(), entry_as)
                              : x.type() == dtype::i64 ? entry_as(index_t{})
                                                       : entry_as(bool{});
    return x.ndim() == 0 ? without_axes(entry) : entry;
}

inline bool is_compute_type(dtype type) {
    return type == dtype::f32 || type == dtype::f64 || type == dtype::f16 || type == dtype::bf16;
}

/// Such as "1,234,567".
inline std::string with_commas(index_t number) {
    std::string digits = std::to_string(number);
    for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(digits.begin() + at, ',');
    return digits;
}

} // namespace tessel::detail::inline TESSEL_ARRAYS

namespace tessel::nn::inline TESSEL_ARRAYS {

TESSEL_MODULES_ONCE nn::module::module(const scope& where)
    : node_(std::make_shared<detail::module_node>()) {
    if (where.parent_) {
        node_->model = where.parent_->model;
        node_->training = where.parent_->training;
        where.parent_->children.push_back({where.name_, node_});
        return;
    }
    const auto& [computes_in, seed] = where.options_;
    if (!detail::is_compute_type(computes_in))
        detail::fail("module", "a model computes in a float of 16 to 64 bits, not ", computes_in);
    static std::atomic<std::uint64_t> next_seed{std::uint64_t{1} << 63}; // far from those of users
    node_->model = std::make_shared<detail::model_settings>(
        detail::model_settings{where.stream_, computes_in, {seed ? *seed : next_seed++, 0}});
}

TESSEL_MODULES_ONCE void module::refuse_if_moved_from() const {
    if (!node_) detail::fail("module", "it has been moved from");
}

TESSEL_MODULES_ONCE detail::module_node& module::node() const {
    refuse_if_moved_from();
    return *node_;
}

TESSEL_MODULES_ONCE const stream& module::stream() const { return node().model->queue; }
TESSEL_MODULES_ONCE dtype module::type() const { return node().model->type; }
TESSEL_MODULES_ONCE bool module::training() const { return node().training; }

TESSEL_MODULES_ONCE scope module::child(const std::string& name) {
    detail::check_member_name(name);
    scope place(stream());
    place.parent_ = node_;
    place.name_ = name;
    return place;
}

TESSEL_MODULES_ONCE any_parameter module::add_parameter(const std::string& name,
                                                        const ndarray& initial,
                                                        state_settings settings) {
    detail::check_new_name(node(), name);
    const any_dims shape = initial.shape();
    any_parameter made = detail::visit_real(type(), [&]<class T>(T) -> any_parameter {
        return parameter<T>(stream(), {shape.values, shape.values + shape.rank});
    });
    made.assign(initial);
    add_part([made, name, recorded = std::move(settings)](auto& all, const std::string& prefix) {
        all.parameters.push_back({made, prefix + name, recorded});
    });
    return made;
}

TESSEL_MODULES_ONCE any_parameter module::add_parameter(const std::string& name,
                                                        const any_parameter& shared) {
    detail::check_new_name(node(), name);
    detail::check_fits_model(*node().model, name, shared.type(), shared.stream());
    add_part([shared, name](auto& all, const std::string& prefix) {
        all.parameters.push_back({shared, prefix + name});
    });
    return shared;
}

TESSEL_MODULES_ONCE ndarray module::add_buffer(const std::string& name, const ndarray& initial) {
    detail::check_new_name(node(), name);
    const dtype held = initial.type();
    if (!detail::is_compute_type(held) && held != dtype::i64 && held != dtype::boolean)
        detail::fail("add_buffer", "a buffer holds floats, int64 or bool, but ", name, " is ",
                     held);
    ndarray kept = clone(to_device(initial, stream()));
    add_part([place = ndarray(stream(), kept.elements()), name](auto& all, const auto& prefix) {
        all.constants.push_back(detail::buffer_state(place, prefix + name));
    });
    return kept;
}

TESSEL_MODULES_ONCE void module::add_module(const std::string& name, const module& other) {
    detail::check_member_name(name);
    detail::check_fits_model(*node().model, name, other.type(), other.stream());
    other.node().walk([&](const detail::module_node& one, const std::string&) {
        if (&one == node_.get()) detail::fail("add_module", name, " holds the module itself");
    });
    node().children.push_back({name, other.node_});
}

TESSEL_MODULES_ONCE void module::add_part(part_lister list) {
    node().parts.push_back(std::move(list));
}

TESSEL_MODULES_ONCE void module::set_description(std::string text) {
    node().description = std::move(text);
}

TESSEL_MODULES_ONCE detail::replaced_tensors& module::replaced() const { return node().replaced; }

TESSEL_MODULES_ONCE random_key module::next_key() {
    node().model->key.sequence += std::uint64_t{1} << 40;
    return node().model->key;
}

TESSEL_MODULES_ONCE void module::train(bool on) {
    node().walk([on](detail::module_node& one, const std::string&) { one.training = on; });
}

TESSEL_MODULES_ONCE detail::module_contents module::contents() const {
    detail::module_contents all = node().contents();
    std::set<decltype(all.linears)::value_type::second_type> seen;
    std::erase_if(all.linears,
                  [&](const auto& named) { return !seen.insert(named.second).second; });
    return all;
}

TESSEL_MODULES_ONCE std::vector<any_named_parameter> module::parameters() const {
    return detail::each_once(contents().parameters);
}

TESSEL_MODULES_ONCE index_t module::parameter_count() const {
    return detail::count_elements(contents().parameters, false);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the model
TESSEL_MODULES_ONCE void module::set_trainable(bool trains) {
    for (const auto& p : parameters()) p.set_trainable(trains);
}

TESSEL_MODULES_ONCE void module::zero_gradients() const {
    for (const auto& p : parameters()) p.zero_gradient();
}

TESSEL_MODULES_ONCE state_list module::state_dict() const {
    return detail::weight_entries(contents(), false);
}

TESSEL_MODULES_ONCE state_list module::state() const {
    return detail::checkpoint_entries(contents());
}

TESSEL_MODULES_ONCE void module::save(const std::filesystem::path& path) const {
    save_state(path, state_dict(), {{"format", "pt"}});
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the model
TESSEL_MODULES_ONCE void module::load(const std::filesystem::path& path, const compression& codec) {
    const array_file file(path, codec);
    detail::load_model(file, detail::without_absent_aliases(contents(), file));
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the model
TESSEL_MODULES_ONCE load_report module::load_partial(const std::filesystem::path& path,
                                                     const compression& codec) {
    const array_file file(path, codec);
    return detail::load_what_fits(file, detail::without_absent_aliases(contents(), file));
}

TESSEL_MODULES_ONCE std::string module::summary() const {
    std::vector<std::pair<std::string, std::string>> lines;
    std::size_t width = 0;
    node().walk([&](detail::module_node& one, const std::string& prefix) {
        std::string label = prefix.empty() ? "model" : detail::layer_name(prefix);
        label.replace(0, label.rfind('.') + 1, 2 * std::count(prefix.begin(), prefix.end(), '.'),
                      ' ');
        if (!one.description.empty()) label += ": " + one.description;
        const index_t count = detail::count_elements(one.contents().parameters, false);
        lines.emplace_back(label, count > 0 ? detail::with_commas(count) : "");
        width = std::max(width, label.size() + lines.back().second.size() + 2);
    });
    std::string text;
    for (const auto& [label, count] : lines) {
        const std::size_t gap = count.empty() ? 0 : width - label.size() - count.size();
        text += detail::concat(label, std::string(gap, ' '), count, "\n");
    }
    const index_t trainable = detail::count_elements(parameters(), true);
    return detail::concat(text, detail::with_commas(trainable), " trainable parameters, in ",
                          type(), "\n");
}

TESSEL_MODULES_ONCE std::ostream& operator<<(std::ostream& out, const module& model) {
    return out << model.summary();
}

} // namespace tessel::nn::inline TESSEL_ARRAYS
