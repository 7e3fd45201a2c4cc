#include "tessel_sort.hpp"

namespace bench {
namespace {

const registration added([] {
    add_sort_cases({10'000, 500'000, 8'000'000});
    sorting.add("tessel", tessel_sort);
});

} // namespace
} // namespace bench
