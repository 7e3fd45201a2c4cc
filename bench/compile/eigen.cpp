// One product in Eigen, as a yardstick for the time that the sample takes to compile.
#include <Eigen/Dense>

#include <cstdio>

int main() {
    const Eigen::MatrixXf x = Eigen::MatrixXf::Constant(64, 784, 0.5F);
    const Eigen::MatrixXf w = Eigen::MatrixXf::Constant(784, 128, 0.25F);
    const Eigen::MatrixXf y = x * w;
    std::printf("%g\n", static_cast<double>(y(0, 0)));
}
