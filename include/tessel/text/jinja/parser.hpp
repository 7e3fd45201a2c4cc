// Parses the statements of a template.
#pragma once

#include <tessel/text/jinja/expression_parser.hpp>

namespace tessel::detail::jinja {

class parser : expression_parser {
public:
    /// `line` follows the work, for the message of a `fault`.
    static node parse(std::string_view source, int& line) { return parser(source, line).body({}); }

private:
    parser(std::string_view source, int& line) : expression_parser(source, line) {}

    /// Reads up to the name of one of the `closing` statements, or with none to the end.
    node body(std::initializer_list<std::string_view> closing) {
        const nesting_guard guard = deeper();
        node result = make(form::body);
        while (peek().type != token::sort::end) {
            if (peek().type == token::sort::data) {
                result.add(make(form::print, constant(next().constant)));
            } else if (take("{{")) {
                result.add(make(form::print, expression()));
                expect("}}");
            } else {
                expect("{%");
                if (std::count(closing.begin(), closing.end(), peek().spelling) > 0) return result;
                result.add(statement());
                expect("%}");
            }
        }
        if (closing.size() > 0) refuse("the template ends without ", *closing.begin());
        return result;
    }

    /// Ends the tag that opens a body, and reads the body.
    node block(std::initializer_list<std::string_view> closing) {
        expect("%}");
        return body(closing);
    }

    /// A body with variables of its own. `break` may not leave it, unless it is a loop's.
    node scope(std::initializer_list<std::string_view> closing, bool is_loop = false) {
        const auto outer = std::exchange(place_, is_loop ? place::loop : place::other_scope);
        node result = block(closing);
        place_ = outer;
        return result;
    }

    node captured(std::string_view closing) {
        node result = make(form::captured, scope({closing}));
        next();
        return result;
    }

    node statement() {
        const std::string word = name();
        if (word == "if") return branch();
        if (word == "for") return loop();
        if (word == "set") return assignment();
        if (word == "macro") return macro();
        if (word == "generation") return make(form::print, captured("endgeneration"));
        if (word == "filter") {
            node filter = filtered(constant({}));
            node text = captured("endfilter");
            filter.height += text.height;
            filter.children[0] = std::move(text);
            return make(form::print, std::move(filter));
        }
        if (word == "break" || word == "continue") {
            if (place_ != place::loop) refuse(word, " is outside a loop");
            return make(word == "break" ? form::break_loop : form::continue_loop);
        }
        if (word.starts_with("end") || word.starts_with("el")) refuse("unexpected ", word);
        refuse("the statement ", excerpt(word), " is not supported");
    }

    node branch() {
        node result = make(form::branch);
        do {
            result.add(disjunction());
            result.add(block({"endif", "elif", "else"}));
        } while (take("elif"));
        if (take("else")) result.add(constant(true)).add(block({"endif"}));
        next();
        return result;
    }

    std::vector<std::string> targets() {
        const bool has_brackets = take("(");
        std::vector<std::string> names{name()};
        while (take(",")) names.push_back(name());
        if (has_brackets) expect(")");
        return names;
    }

    node loop() {
        node result = make(form::loop);
        result.names = targets();
        expect("in");
        result.add(disjunction());
        result.add(take("if") ? expression() : constant(true));
        if (at("recursive")) refuse("a recursive loop is not supported");
        result.add(scope({"endfor", "else"}, true));
        result.add(take("else") ? scope({"endfor"}) : make(form::body));
        next();
        return result;
    }

    node assignment() {
        node result = make(form::assign);
        result.names = targets();
        if (result.names.size() == 1 && take(".")) {
            result.type = form::assign_attribute;
            result.add({.type = form::variable, .line = result.line, .name = result.names[0]});
            result.constant = value::of(name());
        }
        return std::move(result.add(take("=") ? expression() : captured("endset")));
    }

    node macro() {
        if (place_ != place::top) refuse("a macro inside a loop or a block is not supported");
        node result = make(form::macro);
        result.name = name();
        expect("(");
        std::vector<node> defaults;
        while (has_item(")", defaults.empty())) {
            result.names.push_back(name());
            defaults.push_back(take("=") ? expression()
                                         : constant(value::undefined(result.names.back())));
        }
        result.add(captured("endmacro"));
        for (node& fallback : defaults) result.add(std::move(fallback));
        return result;
    }

    enum class place : std::uint8_t { top, loop, other_scope };
    place place_ = place::top;
};

} // namespace tessel::detail::jinja
