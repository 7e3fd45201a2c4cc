// Random weights for a Llama of any shape.
#pragma once

#include <tessel/lm/generator.hpp>
#include <tessel/modules.hpp>
#include <tessel/plan/model.hpp>

namespace bench {

namespace ts = tessel;
namespace lm = ts::lm;
using ts::index_t;

class random_llama final : public lm::weight_source {
public:
    random_llama(const ts::plan::decoder_shape& shape, lm::weight_format format)
        : config_{.vocabulary = shape.vocabulary,
                  .width = shape.width,
                  .hidden_width = shape.hidden_width,
                  .layers = shape.layers,
                  .heads = shape.heads,
                  .key_heads = shape.key_heads,
                  .head_size = shape.head_size,
                  .context = 1 << 20,
                  .tied_embedding = shape.tied_embedding},
          format_(format) {}

    const lm::config& config() const override { return config_; }
    bool has_own_head() const override { return !config_.tied_embedding; }

    lm::weight matrix(const ts::stream& s, const lm::matrix_request& wanted) override {
        index_t rows = 0;
        for (const auto& part : wanted.parts) rows += part.rows;
        const ts::ndarray values =
            ts::uniform(s, {rows, wanted.columns}, {1}, {-0.05, 0.05, ts::dtype::bf16});
        return {s, ts::to_array(s, values.as<ts::bfloat16, 2>()), format_, wanted.use};
    }

    ts::ndarray floats(const ts::stream& s, const std::string&,
                       const std::vector<index_t>& shape) override {
        return ts::ones(s, shape, ts::dtype::f32);
    }

    void finish() override {}

private:
    lm::config config_;
    lm::weight_format format_;
};

inline lm::decoder random_decoder(const ts::stream& s, const ts::plan::decoder_shape& shape,
                                  lm::weight_format format) {
    random_llama source(shape, format);
    return {s, source};
}

} // namespace bench
