// For sparse_peer.py. Each line of the standard input names a matrix's file, a solver or "none",
// and a prefix. The program reads PREFIXx.npy, and writes its results under that prefix.
#include <tessel/io/zlib.hpp>
#include <tessel/sparse.hpp>

#include <iomanip>
#include <iostream>

namespace ts = tessel;
namespace sparse = ts::sparse;

int main() {
    const ts::stream s;
    for (std::string file, method, prefix;
         std::cin >> std::quoted(file) >> method >> std::quoted(prefix);) {
        try {
            const auto read =
                file.ends_with(".npz") ? sparse::load_npz : sparse::read_matrix_market;
            const sparse::csr_matrix a = read(s, file, {.codec = ts::zlib()});
            const ts::ndarray x = ts::load_ndarray(s, prefix + "x.npy");
            ts::save_ndarray(prefix + "y.npy", ts::matmul(a, x));
            sparse::write_matrix_market(prefix + "copy.mtx", a);
            sparse::save_npz(prefix + "transposed.npz", ts::matrix_transpose(a),
                             a.entries() % 2 == 0 ? ts::zlib() : ts::compression{});
            if (method == "none") {
                std::cout << "read\n";
                continue;
            }
            const auto solve = method == "cg"      ? sparse::cg
                               : method == "gmres" ? sparse::gmres
                                                   : sparse::bicgstab;
            const sparse::solver_result result = solve(a, x, {.tolerance = 1e-9, .restart = 7});
            ts::save_ndarray(prefix + "solution.npy", result.solution);
            std::cout << result.iterations << '\n';
        } catch (const ts::io_error& refusal) {
            std::cout << refusal.what() << '\n';
        }
    }
}
