// A decoder-only transformer, which takes token ids to logits.
#pragma once

#include <tessel/lm/open_weights.hpp>
#include <tessel/nn/module.hpp>

namespace tessel::detail::language::inline TESSEL_ARRAYS {

struct network;

} // namespace tessel::detail::language::inline TESSEL_ARRAYS

namespace tessel::lm::inline TESSEL_ARRAYS {

/// Llama, Mistral, Qwen2, Qwen3 or GPT-2, as a module with the names that transformers gives its
/// layers. It computes in float. Its matrices stay in the form that their source gave them, and do
/// not train: fine-tune it with `nn::add_lora`, or `unfreeze` some layers.
class decoder : public nn::module {
public:
    decoder(const tessel::stream& s, weight_source& source);

    /// From a Hugging Face folder or a GGUF file.
    decoder(const tessel::stream& s, const std::filesystem::path& path,
            const load_options& options = {});

    const lm::config& config() const;

    /// Takes integers [batch, tokens] to logits [batch, tokens, vocabulary], with no cache. A token
    /// sees only those before it, so pad shorter sequences at their ends.
    ndarray operator()(const ndarray& ids) const;

    /// Turns the matrix of a linear layer or of the embedding, such as "lm_head", into a float
    /// parameter that trains, and gives that. A tied head and embedding then go separate ways.
    nn::any_parameter unfreeze(const std::string& layer);

    /// Each matrix once, as its source gave it. It throws if one has been unfrozen or merged with
    /// an adapter. The other tensors are in the `state_dict`.
    std::vector<named_matrix> matrices() const;

    /// For the library's own use.
    friend const detail::language::network& network_of(const decoder& model) {
        model.refuse_if_moved_from();
        return *model.network_;
    }

private:
    void build(weight_source& source);

    std::shared_ptr<detail::language::network> network_;
};

} // namespace tessel::lm::inline TESSEL_ARRAYS

#if TESSEL_DEFINES_LM
#include <tessel/lm/impl/decoder.hpp>
#endif
