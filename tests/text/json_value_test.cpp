#include "support/checks.hpp"

#include <tessel/io/json.hpp>

TEST_CASE("a JSON value gives its parts, and names the key of one that is wrong") {
    const auto file = ts::detail::json::parse(
        R"({"b": [1, {"c d": -2.5e1}, []], "a": "x", "a": "\u00e9", "n": null, "t": true})",
        "f.json");
    CHECK(file["a"].string() == "é");
    CHECK(file["b"].list().size() == 3);
    CHECK(file["b"].list()[0].integer() == 1);
    CHECK(file["b"].list()[1]["c d"].number() == -25);
    CHECK(file["t"].boolean());
    CHECK(file.members()[0].key() == "b");
    CHECK((file["n"].is_null() && !file["n"].is_missing() && file["z"]["y"].is_missing()));
    CHECK(file["n"]["y"].integer_or(7) == 7);

    using ts::io_error;
    check_refused<io_error>([&] { file["b"].list()[1]["c d"].integer(); },
                            {"f.json: b[1].\"c d\" must be a whole number, not -2.5e1"});
    check_refused<io_error>([&] { file["b"].list()[0].integer(2, 3); },
                            {"b[0]", "from 2 to 3, not 1"});
    check_refused<io_error>([&] { file["z"]["y"].string(); },
                            {"z.y is missing; it must be a string"});
    check_refused<io_error>([&] { file["a"]["y"]; }, {"a must be an object, not \"é\""});
    check_refused<io_error>([&] { file.allow_only({"a", "b", "n"}); }, {"t is not supported"});
    for (const std::string& text :
         {std::string("[1x]"), std::string("[1] 2"), std::string(65, '[')})
        check_refused<io_error>([&] { ts::detail::json::parse(text, "f.json"); }, {"invalid JSON"});
}
