// The last stage of encoding: truncation, the special tokens around a text or a pair, and padding.
#pragma once

#include <tessel/text/options.hpp>
#include <tessel/text/tokenizer/vocabulary.hpp>

namespace tessel::detail::tokenizing {

/// The tokens of one text, or of the two of a pair.
struct sequences {
    std::vector<int> first, second;
    bool is_pair = false;
};

class post_processor {
public:
    /// A special token, or the place of one of the texts.
    struct piece {
        static constexpr int first = -1, second = -2;

        int id;
        int type_id = 0;
    };

    std::vector<piece> single = {{piece::first}};
    std::vector<piece> pair = {{piece::first}, {piece::second, 1}};

    /// Reads `post_processor`, `truncation` and `padding`.
    TESSEL_RARE void read(const json& file) {
        bool has_template = false;
        for (const json& step : steps_of(file["post_processor"], "processors")) {
            const std::string type = step["type"].string();
            if (type == "ByteLevel") {
                static_cast<void>(byte_level_fields(step)); // here they change only offsets
                continue;
            }
            if (type == "TemplateProcessing") {
                step.allow_only({"type", "single", "pair", "special_tokens"});
                single = read_template(step["single"], step["special_tokens"], false);
                pair = read_template(step["pair"], step["special_tokens"], true);
            } else if (type == "BertProcessing" || type == "RobertaProcessing") {
                read_bert(step, type == "RobertaProcessing");
            } else {
                refuse_step(step);
            }
            if (std::exchange(has_template, true))
                step.refuse("is a second step that adds tokens, which is not supported");
        }
        if (!file["truncation"].is_null()) read_truncation(file["truncation"]);
        if (!file["padding"].is_null()) read_padding(file["padding"]);
    }

    /// `options`, with the file's choice for each that is empty.
    TESSEL_OUTLINE text::batch_options completed(text::batch_options options) const {
        if (!options.max_length) options.max_length = saved_.max_length;
        if (!options.truncation) options.truncation = saved_.truncation;
        if (!options.truncation_side) options.truncation_side = saved_.truncation_side;
        if (!options.pad_to) options.pad_to = saved_.pad_to;
        if (!options.pad_to_multiple_of) options.pad_to_multiple_of = saved_.pad_to_multiple_of;
        if (!options.padding_side) options.padding_side = saved_.padding_side;
        if (!options.pad_id) options.pad_id = saved_.pad_id;
        return options;
    }

    /// With `has_masks` false, only the ids are written.
    TESSEL_OUTLINE text::batch operator()(std::span<sequences> rows,
                                          const text::batch_options& options,
                                          bool has_masks) const {
        index_t longest = 0;
        for (sequences& row : rows) {
            if (options.max_length) truncate(row, options);
            longest = (std::max)(longest, length_of(row, options.add_special_tokens));
        }
        index_t length = checked(options.pad_to.value_or(0), "pad_to");
        if (length == 0) length = longest;
        if (const index_t multiple =
                checked(options.pad_to_multiple_of.value_or(0), "pad_to_multiple_of"))
            length += (multiple - length % multiple) % multiple;
        length = (std::max)(length, longest);

        text::batch result;
        result.rows = std::ssize(rows);
        result.length = length;
        const auto append = [&](index_t count, int id, int type_id, bool is_attended,
                                bool is_special) {
            for (index_t i = 0; i < count; ++i) {
                result.ids.push_back(id);
                if (!has_masks) continue;
                result.type_ids.push_back(type_id);
                result.attention_mask.push_back(is_attended);
                result.special_tokens_mask.push_back(is_special);
            }
        };
        for (const sequences& row : rows) {
            const index_t padding = length - length_of(row, options.add_special_tokens);
            const index_t before = options.padding_side == text::side::left ? padding : 0;
            append(before, options.pad_id.value_or(0), pad_type_id_, false, true);
            for (const piece& part : row.is_pair ? pair : single) {
                if (part.id >= 0) {
                    append(options.add_special_tokens ? 1 : 0, part.id, part.type_id, true, true);
                    continue;
                }
                for (const int id : part.id == piece::first ? row.first : row.second)
                    append(1, id, part.type_id, true, false);
            }
            append(padding - before, options.pad_id.value_or(0), pad_type_id_, false, true);
        }
        return result;
    }

private:
    static index_t checked(index_t length, const char* option) {
        if (length < 0 || length > max_row_length)
            fail("tokenizer", option, " must be from 0 to ", max_row_length, ", not ", length);
        return length;
    }

    TESSEL_OUTLINE index_t length_of(const sequences& row, bool has_special) const {
        index_t length = 0;
        for (const piece& part : row.is_pair ? pair : single) {
            if (part.id < 0) length += std::ssize(part.id == piece::first ? row.first : row.second);
            if (part.id >= 0 && has_special) ++length;
        }
        return length;
    }

    TESSEL_OUTLINE void truncate(sequences& row, const text::batch_options& options) const {
        const index_t limit = options.max_length.value_or(0);
        const index_t special = length_of({{}, {}, row.is_pair}, options.add_special_tokens);
        if (limit < special)
            fail("tokenizer", "max_length is ", limit, ", but ", special,
                 " special tokens are added");
        const index_t room = limit - special;
        index_t first = std::ssize(row.first), second = std::ssize(row.second);
        if (first + second <= room) return;
        const auto strategy = options.truncation.value_or(text::truncation::longest_first);
        if (strategy == text::truncation::longest_first || room == 0) {
            index_t& longer = first > second ? first : second;
            index_t& shorter = first > second ? second : first;
            shorter = (std::min)(shorter, room / 2);
            longer = room - shorter;
        } else {
            const bool is_first = strategy == text::truncation::only_first;
            (is_first ? first : second) -= first + second - room;
            if ((is_first ? first : second) <= 0) {
                fail("tokenizer", "truncating only the ", is_first ? "first" : "second",
                     " text cannot fit ", row.first.size(), " and ", row.second.size(),
                     " tokens into ", room);
            }
        }
        const auto keep = [&](std::vector<int>& ids, index_t count) {
            const auto start =
                ids.begin() + (options.truncation_side == text::side::left ? 0 : count);
            ids.erase(start, start + (std::ssize(ids) - count));
        };
        keep(row.first, first);
        keep(row.second, second);
    }

    TESSEL_RARE static std::vector<piece> read_template(const json& list,
                                                        const json& special_tokens, bool is_pair) {
        std::vector<piece> pieces;
        for (const json& entry : list.list()) {
            const bool is_text = !entry["Sequence"].is_missing();
            const std::string_view kind = is_text ? "Sequence" : "SpecialToken";
            entry.allow_only({kind});
            const json part = entry[kind];
            part.allow_only({"id", "type_id"});
            const int type_id = read_id(part["type_id"]);
            if (is_text) {
                const bool is_second = read_choice(part["id"], {"A", "B"}) == 1;
                if (is_second && !is_pair) part["id"].refuse_type("A");
                pieces.push_back({is_second ? piece::second : piece::first, type_id});
                continue;
            }
            const json token = special_tokens[part["id"].string()];
            token.allow_only({"id", "ids", "tokens"});
            for (const json& id : token["ids"].list()) pieces.push_back({read_id(id), type_id});
        }
        return pieces;
    }

    TESSEL_RARE void read_bert(const json& step, bool is_roberta) {
        step.allow_only({"type", "cls", "sep", "trim_offsets", "add_prefix_space"});
        const auto id_in = [](const json& field) {
            const std::vector<json> parts = field.list();
            if (parts.size() != 2) field.refuse_type("a token and its id");
            return read_id(parts[1]);
        };
        const int opening = id_in(step["cls"]), closing = id_in(step["sep"]);
        single = {{opening}, {piece::first}, {closing}};
        if (is_roberta) {
            pair = {{opening}, {piece::first}, {closing}, {closing}, {piece::second}, {closing}};
        } else {
            pair = {{opening}, {piece::first}, {closing}, {piece::second, 1}, {closing, 1}};
        }
    }

    TESSEL_RARE static text::side read_side(const json& field) {
        return field.is_null() ? text::side::right
                               : static_cast<text::side>(read_choice(field, {"Right", "Left"}));
    }

    TESSEL_RARE void read_truncation(const json& field) {
        field.allow_only({"max_length", "strategy", "direction", "stride"});
        saved_.max_length = field["max_length"].integer(0);
        saved_.truncation = static_cast<text::truncation>(
            read_choice(field["strategy"], {"LongestFirst", "OnlyFirst", "OnlySecond"}));
        saved_.truncation_side = read_side(field["direction"]);
        field["stride"].integer_or(0); // it changes only the overflow, which is not reported
    }

    TESSEL_RARE void read_padding(const json& field) {
        field.allow_only(
            {"strategy", "direction", "pad_to_multiple_of", "pad_id", "pad_type_id", "pad_token"});
        const json strategy = field["strategy"], multiple = field["pad_to_multiple_of"];
        if (strategy.is_object()) {
            strategy.allow_only({"Fixed"});
            saved_.pad_to = strategy["Fixed"].integer(0, max_row_length);
        } else {
            read_choice(strategy, {"BatchLongest"});
        }
        if (!multiple.is_null() && saved_.pad_to != 0)
            saved_.pad_to_multiple_of = multiple.integer(0, max_row_length);
        saved_.padding_side = read_side(field["direction"]);
        saved_.pad_id = read_id(field["pad_id"]);
        pad_type_id_ = read_id(field["pad_type_id"]);
    }

    text::batch_options saved_;
    int pad_type_id_ = 0;
};

} // namespace tessel::detail::tokenizing
