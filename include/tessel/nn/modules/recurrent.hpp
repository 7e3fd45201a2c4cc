// LSTM and GRU. Their arrays are [batch, steps, width], as with PyTorch's `batch_first=True`.
#pragma once

#include <tessel/nn/modules/random.hpp>

namespace tessel::modules::inline TESSEL_ARRAYS {

struct recurrent_options {
    index_t num_layers = 1;
    bool bias = true;
    double dropout = 0; ///< between the layers
    bool bidirectional = false;
};

struct recurrent_inputs {
    ndarray hidden = {}; ///< [layers * directions, batch, hidden_size]; by default zeros
    ndarray cell = {};   ///< the same, for an LSTM
    /// Integers [batch]. Past its length a sequence keeps its state and gives zeros, as a packed
    /// sequence does in PyTorch. A length outside [0, steps] counts as the nearer end.
    ndarray lengths = {};
};

struct recurrent_result {
    ndarray output; ///< [batch, steps, directions * hidden_size]
    ndarray hidden; ///< the last state, as `recurrent_inputs` takes it
    ndarray cell;   ///< no array for a GRU
};

/// What `lstm` and `gru` share.
class recurrent : public nn::module {
public:
    recurrent_result operator()(const ndarray& x, const recurrent_inputs& start = {}) const;

protected:
    recurrent(const nn::scope& where, bool is_lstm, index_t input_size, index_t hidden_size,
              const recurrent_options& options);

private:
    /// One direction of one layer.
    struct weights {
        nn::any_parameter input;
        nn::any_parameter hidden;
        std::optional<nn::any_parameter> input_bias = std::nullopt;
        std::optional<nn::any_parameter> hidden_bias = std::nullopt;
    };

    const char* kind() const { return is_lstm_ ? "lstm" : "gru"; }
    void check_inputs(const ndarray& x, const recurrent_inputs& start) const;
    recurrent_result scan(index_t number, const ndarray& x, const recurrent_inputs& start) const;

    bool is_lstm_;
    index_t width_;
    index_t directions_;
    std::vector<weights> scans_;
    dropout dropout_;
};

class lstm : public recurrent {
public:
    lstm(const nn::scope& where, index_t input_size, index_t hidden_size,
         const recurrent_options& options = {})
        : recurrent(where, true, input_size, hidden_size, options) {}
};

class gru : public recurrent {
public:
    gru(const nn::scope& where, index_t input_size, index_t hidden_size,
        const recurrent_options& options = {})
        : recurrent(where, false, input_size, hidden_size, options) {}
};

} // namespace tessel::modules::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_MODULES
#include <tessel/nn/impl/recurrent.hpp>
#endif
