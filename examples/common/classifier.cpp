// The classifier in each compute type, compiled once for all the examples.

#include "classifier.hpp"

namespace example {

template tessel::nn::sequential<float> make_classifier(const tessel::stream&, tessel::index_t,
                                                       std::uint64_t, int, int);
template tessel::nn::sequential<tessel::half>
make_classifier(const tessel::stream&, tessel::index_t, std::uint64_t, int, int);
template tessel::nn::sequential<tessel::bfloat16>
make_classifier(const tessel::stream&, tessel::index_t, std::uint64_t, int, int);

template double accuracy(const tessel::nn::sequential<float>&, const resident_set&);
template double accuracy(const tessel::nn::sequential<tessel::half>&, const resident_set&);
template double accuracy(const tessel::nn::sequential<tessel::bfloat16>&, const resident_set&);

} // namespace example
