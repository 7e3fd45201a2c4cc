// The syntax tree, and a recursive-descent parser of expressions with Jinja's precedence.
#pragma once

#include <tessel/text/jinja/filters.hpp>
#include <tessel/text/jinja/lexer.hpp>

namespace tessel::detail::jinja {

inline constexpr int max_nesting = 64;
/// A chain such as `a + b + c` makes the tree taller without being nested.
inline constexpr int max_tree_height = 200;

/// Each comment lists the node's children.
enum class form : std::uint8_t {
    constant,
    variable,
    list,             // items
    tuple,            // items
    dictionary,       // key, item, key, item...
    attribute,        // subject
    item,             // subject, key
    slice,            // subject, start, stop, step
    call,             // function, arguments...; `names` are the keywords of the last arguments
    method,           // subject, arguments...; also filters and tests, which have their `callee`
    negation,         // operand
    arithmetic,       // left, right
    concatenation,    // left, right
    comparison,       // operands...; `names` are the operators between them
    conjunction,      // left, right
    disjunction,      // left, right
    choice,           // result, condition, other result
    captured,         // body; an expression whose value is what the body prints
    body,             // statements...
    print,            // expression
    branch,           // condition, body, condition, body...
    loop,             // elements, condition, body, body for no elements; `names` are the targets
    assign,           // expression; `names` are the targets
    assign_attribute, // namespace, expression
    macro,            // body, a default for each of `names`
    break_loop,
    continue_loop
};

struct node {
    form type;
    int line;
    std::vector<node> children = {};
    std::string name = {};
    std::vector<std::string> names = {};
    value constant = {};
    const builtin* callee = nullptr;
    int height = 1;

    node& add(node child) {
        height = (std::max)(height, child.height + 1);
        if (height > max_tree_height)
            refuse("more than ", max_tree_height, " operations are chained or nested");
        children.push_back(std::move(child));
        return *this;
    }
};

/// Counts a level of recursion while it lives.
class nesting_guard {
public:
    nesting_guard(int& depth, int most, const char* what) : depth_(depth) {
        if (depth == most) refuse(what, " more than ", most, " deep");
        ++depth;
    }
    nesting_guard(const nesting_guard&) = delete;
    nesting_guard& operator=(const nesting_guard&) = delete;
    ~nesting_guard() { --depth_; }

private:
    int& depth_;
};

class expression_parser {
protected:
    expression_parser(std::string_view source, int& line)
        : tokens_(lexer(source, line).tokens()), line_(line) {}

    const token& peek(std::size_t ahead = 0) const {
        return tokens_[(std::min)(position_ + ahead, tokens_.size() - 1)];
    }

    const token& next() {
        const token& current = peek();
        line_ = current.line;
        ++position_;
        return current;
    }

    bool at(std::string_view word) const {
        return peek().type != token::sort::data && peek().spelling == word;
    }

    bool take(std::string_view word) {
        if (!at(word)) return false;
        next();
        return true;
    }

    void expect(std::string_view word) {
        if (!take(word)) refuse("expected ", word, ", not ", next().spelling);
    }

    std::string name() {
        if (peek().type != token::sort::name) refuse("expected a name, not ", next().spelling);
        return next().spelling;
    }

    /// Reads the comma before any item but the first, and gives whether an item follows.
    bool has_item(std::string_view closing, bool is_first) {
        if (!is_first && !at(closing)) expect(",");
        return !take(closing);
    }

    template <class... Children>
    node make(form type, Children... children) const {
        node result{type, line_};
        (result.add(std::move(children)), ...);
        return result;
    }

    node constant(const value& x) const {
        return {.type = form::constant, .line = line_, .constant = x};
    }

    nesting_guard deeper() { return {depth_, max_nesting, "the template is nested"}; }

    node expression() {
        const nesting_guard guard = deeper();
        node result = disjunction();
        while (take("if")) {
            result = make(form::choice, std::move(result), disjunction());
            result.add(take("else") ? expression() : constant({}));
        }
        return result;
    }

    node disjunction() {
        node left = conjunction();
        while (take("or")) left = make(form::disjunction, std::move(left), conjunction());
        return left;
    }

    /// Reads a filter's name and arguments.
    node filtered(node subject) {
        node result = make(form::method, std::move(subject));
        result.callee = &filter_named(name());
        if (take("(")) add_arguments(result);
        return result;
    }

private:
    node conjunction() {
        node left = negation();
        while (take("and")) left = make(form::conjunction, std::move(left), negation());
        return left;
    }

    node negation() {
        if (!take("not")) return comparison();
        const nesting_guard guard = deeper();
        return make(form::negation, negation());
    }

    node comparison() {
        node chain = make(form::comparison, binary(0));
        while (at("==") || at("!=") || at("<") || at("<=") || at(">") || at(">=") || at("in") ||
               (at("not") && peek(1).spelling == "in")) {
            chain.names.push_back(take("not") ? "not " + next().spelling : next().spelling);
            chain.add(binary(0));
        }
        return std::move(chain.names.empty() ? chain.children[0] : chain);
    }

    /// Sums are level 0, `~` is 1, and products are 2.
    node binary(int level) {
        if (level == 3) return with_filters(unary());
        node left = binary(level + 1);
        while (level == 0   ? at("+") || at("-")
               : level == 1 ? at("~")
                            : at("*") || at("/") || at("//") || at("%")) {
            const std::string symbol = next().spelling;
            left = make(level == 1 ? form::concatenation : form::arithmetic, std::move(left),
                        binary(level + 1));
            left.name = symbol;
        }
        if (at("**")) refuse("the operator ** is not supported");
        return left;
    }

    node unary() {
        if (!at("-") && !at("+")) return with_suffixes(primary());
        const nesting_guard guard = deeper();
        node product =
            make(form::arithmetic, constant(std::int64_t{next().spelling == "-" ? -1 : 1}));
        product.name = "*";
        return std::move(product.add(unary()));
    }

    node with_filters(node subject) {
        while (at("|") || at("is"))
            subject =
                next().spelling == "|" ? filtered(std::move(subject)) : tested(std::move(subject));
        return subject;
    }

    node tested(node subject) {
        const bool is_negated = take("not");
        node test = make(form::method, std::move(subject));
        test.callee = &test_named(name());
        const bool at_name =
            peek().type == token::sort::name && !at("else") && !at("or") && !at("and");
        if (take("(")) {
            add_arguments(test);
        } else if (at_name || peek().type == token::sort::literal || at("[") || at("{")) {
            test.add(with_suffixes(primary()));
        }
        if (is_negated) return make(form::negation, std::move(test));
        return test;
    }

    void add_arguments(node& call) {
        for (bool is_first = true; has_item(")", is_first); is_first = false) {
            if (at("*") || at("**")) refuse("unpacking arguments with * is not supported");
            if (peek(1).spelling == "=") {
                call.names.push_back(name());
                next();
            } else if (!call.names.empty()) {
                refuse("a positional argument follows a keyword argument");
            }
            call.add(expression());
        }
    }

    node with_suffixes(node subject) {
        for (;;) {
            if (take("[")) {
                subject = subscripted(std::move(subject));
            } else if (take("(")) {
                subject = make(form::call, std::move(subject));
                add_arguments(subject);
            } else if (!take(".")) {
                return subject;
            } else if (peek().constant.is(kind::integer)) {
                subject = make(form::item, std::move(subject), constant(next().constant));
            } else {
                subject = make(form::attribute, std::move(subject));
                subject.name = name();
                subject.constant = value::of(subject.name);
                if (!take("(")) continue;
                subject.type = form::method;
                add_arguments(subject);
            }
        }
    }

    node subscripted(node subject) {
        if (at("]")) refuse("a subscript is empty");
        const auto part = [&] {
            return at(":") || at("]") ? constant(value::none()) : expression();
        };
        node result = make(form::item, std::move(subject), part());
        if (take(":")) {
            result.type = form::slice;
            result.add(part());
            result.add(take(":") ? part() : constant(value::none()));
        }
        expect("]");
        return result;
    }

    node primary() {
        if (take("true") || take("True")) return constant(true);
        if (take("false") || take("False")) return constant(false);
        if (take("none") || take("None")) return constant(value::none());
        if (take("(")) return collection(form::tuple, ")");
        if (take("[")) return collection(form::list, "]");
        if (take("{")) return collection(form::dictionary, "}");
        const token& word = next();
        if (word.type == token::sort::name)
            return {.type = form::variable, .line = word.line, .name = word.spelling};
        if (word.type != token::sort::literal)
            refuse("expected an expression, not ", word.spelling);
        if (!word.constant.is_text()) return constant(word.constant);
        marked_text text = word.constant.text();
        while (at("a string")) text.append(next().constant.text());
        return constant(text);
    }

    node collection(form type, std::string_view closing) {
        node result = make(type);
        while (has_item(closing, result.children.empty())) {
            result.add(expression());
            if (type == form::tuple && result.children.size() == 1 && take(")"))
                return std::move(result.children[0]);
            if (type != form::dictionary) continue;
            expect(":");
            result.add(expression());
        }
        return result;
    }

    std::vector<token> tokens_;
    std::size_t position_ = 0;
    int& line_;
    int depth_ = 0;
};

} // namespace tessel::detail::jinja
