// Runs linear algebra for linalg_peer.py: linalg_calls FOLDER.
//
// Line k of the standard input names a function and gives two numbers as its options. The program
// reads FOLDER/k-a.npy and FOLDER/k-b.npy, and writes the results to FOLDER/k-0.npy and so on.

#include <tessel/linalg.hpp>

#include <iostream>

namespace {

namespace ts = tessel;
namespace la = ts::linalg;
using ts::ndarray;

std::vector<ndarray> call(const std::string& name, const ndarray& a, const ndarray& b, double first,
                          double second) {
    if (name == "solve") return {la::solve(a, b)};
    if (name == "lu_solve") return {la::lu_solve(la::lu_factor(a), b)};
    if (name == "triangular") return {la::solve_triangular(a, b, {first != 0, second != 0})};
    if (name == "inv") return {la::inv(a)};
    if (name == "det") return {la::det(a), la::slogdet(a).sign, la::slogdet(a).logabsdet};
    if (name == "cholesky") return {la::cholesky(a, {first != 0})};
    if (name == "vector_norm") return {la::vector_norm(a, static_cast<int>(second), {first})};
    if (name == "matrix_norm") return {la::matrix_norm(a, {first}), la::matrix_norm(a)};
    const auto whole = static_cast<int>(first);
    if (name == "diagonal") return {la::diagonal(a, {whole}), la::trace(a, {whole})};
    if (name == "matrix_power") return {la::matrix_power(a, whole)};
    if (name == "cross") return {la::cross(a, b, whole)};
    if (name == "pinv") return {la::pinv(a), ts::astype(la::matrix_rank(a), a.type())};
    if (name == "lstsq") return {la::lstsq(a, b).solution};
    // The vectors' signs are arbitrary, so these two give a function of the matrix instead.
    if (name == "eigh") {
        const auto [w, v] = la::eigh(a);
        const ndarray scaled = v * ts::expand_dims(ts::sin(w), -2);
        return {w, la::eigvalsh(a), ts::matmul(scaled, ts::matrix_transpose(v))};
    }
    if (name == "svd") {
        const auto [u, sigma, vh] = la::svd(a, {.full_matrices = false});
        return {sigma, la::svdvals(a), ts::matmul(u, vh)};
    }
    if (name == "lu") {
        const auto [p, l, u] = la::lu(a);
        return {p, l, u};
    }
    const auto [q, r] = la::qr(a, {first != 0 ? la::qr_mode::complete : la::qr_mode::reduced});
    return {q, r};
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 2) return 2;
    const ts::stream s;
    std::string name, first, second;
    for (int line = 0; std::cin >> name >> first >> second; ++line) {
        const std::string stem = std::string(argv[1]) + '/' + std::to_string(line) + '-';
        ndarray a = ts::load_ndarray(s, stem + "a.npy");
        if (line % 3 == 1) a = ts::permute_dims(ts::clone(ts::permute_dims(a)));
        if (line % 3 == 2) a = ts::flip(ts::clone(ts::flip(a)));
        const auto results =
            call(name, a, ts::load_ndarray(s, stem + "b.npy"), std::stod(first), std::stod(second));
        for (std::size_t i = 0; i < results.size(); ++i)
            ts::save_ndarray(stem + std::to_string(i) + ".npy", results[i]);
    }
} catch (const std::exception& problem) {
    std::cerr << problem.what() << '\n';
    return 1;
}
