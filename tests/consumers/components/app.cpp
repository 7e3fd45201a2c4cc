#include <tessel/dist/mpi.hpp>

#include <cstdio>

int main() {
    const auto ranks = tessel::dist::join();
    auto x = tessel::upload(ranks.stream(), std::vector{4});
    all_reduce(ranks, x, x);
    std::printf("%d\n", tessel::item(ranks.stream(), x) / ranks.size());
}
