// A rotating disc of stars under gravity, with every pair's force, in float and in double.

#include "common/command_line.hpp"
#include "common/picture.hpp"
#include "common/report.hpp"

namespace ts = tessel;
using ts::index_t;

namespace {

template <class T>
using vectors = ts::tensor_view<T, 2>; // [axis, body]

constexpr int tile_bodies = 128;
constexpr double softening_squared = 0.05 * 0.05;
constexpr double time_step = 0.005;

/// Rows 0 to 2 of `field` get each body's acceleration, and row 3 the sum of mass / distance. Each
/// thread keeps one body, and the block passes all bodies by it, a shared tile at a time.
template <class T>
struct gravity {
    vectors<T> field;
    vectors<T> position;

    TESSEL_HD void operator()(ts::block& b, vectors<T> tile) const {
        const index_t bodies = position.extent(1);
        ts::per_thread<T> x, y, z, ax, ay, az, depth;
        b.each_thread([&](int t) {
            const index_t mine = ts::minimum(b.index() * tile_bodies + t, bodies - 1);
            x[t] = position(0, mine);
            y[t] = position(1, mine);
            z[t] = position(2, mine);
            ax[t] = ay[t] = az[t] = depth[t] = 0;
        });
        for (index_t first = 0; first < bodies; first += tile_bodies) {
            b.each_thread([&](int t) {
                const bool exists = first + t < bodies;
                for (int axis = 0; axis < 3; ++axis)
                    tile(axis, t) = exists ? position(axis, first + t) : 0;
                tile(3, t) = exists ? 1 / static_cast<T>(bodies) : 0;
            });
            for (int other = 0; other < tile_bodies; ++other) {
                const T ox = tile(0, other), oy = tile(1, other), oz = tile(2, other);
                const T mass = tile(3, other);
                b.locally([&](int t) {
                    const T dx = ox - x[t], dy = oy - y[t], dz = oz - z[t];
                    const T inverse = ts::rsqrt(dx * dx + dy * dy + dz * dz + T(softening_squared));
                    const T pull = mass * inverse * inverse * inverse;
                    ax[t] += pull * dx;
                    ay[t] += pull * dy;
                    az[t] += pull * dz;
                    depth[t] += mass * inverse;
                });
            }
        }
        b.each_thread([&](int t) {
            const index_t mine = b.index() * tile_bodies + t;
            if (mine >= bodies) return;
            field(0, mine) = ax[t];
            field(1, mine) = ay[t];
            field(2, mine) = az[t];
            field(3, mine) = depth[t];
        });
    }
};

template <class T>
struct advance {
    T duration;
    TESSEL_HD T operator()(T value, T rate) const { return value + duration * rate; }
};

struct disc {
    std::vector<double> position, velocity;

    explicit disc(index_t bodies) : position(3 * bodies), velocity(3 * bodies) {
        const ts::random_key key{2024};
        for (index_t i = 0; i < bodies; ++i) {
            const double radius = std::sqrt(key.uniform(4 * i));
            const double angle = 6.283185307179586 * key.uniform(4 * i + 1);
            position[i] = radius * std::cos(angle);
            position[bodies + i] = radius * std::sin(angle);
            position[2 * bodies + i] = 0.02 * key.normal(4 * i + 2);
            velocity[i] = -1.2 * position[bodies + i];
            velocity[bodies + i] = 1.2 * position[i];
        }
    }

    /// The plain loop.
    std::vector<double> accelerations() const {
        const std::size_t n = position.size() / 3;
        std::vector<double> a(3 * n);
        for (std::size_t i = 0; i < n; ++i) {
            for (std::size_t j = 0; j < n; ++j) {
                const auto d = [&](std::size_t axis) {
                    return position[axis * n + j] - position[axis * n + i];
                };
                const double r2 = d(0) * d(0) + d(1) * d(1) + d(2) * d(2) + softening_squared;
                const double pull = 1 / (r2 * std::sqrt(r2) * static_cast<double>(n));
                for (std::size_t axis = 0; axis < 3; ++axis) a[axis * n + i] += pull * d(axis);
            }
        }
        return a;
    }
};

/// Gives the final positions.
template <class T>
std::vector<T> simulate(const ts::stream& s, const char* name, const disc& start, int steps,
                        double bound) {
    const index_t bodies = std::ssize(start.position) / 3;
    auto position =
        ts::upload(s, std::vector<T>(start.position.begin(), start.position.end()), {3, bodies});
    auto velocity =
        ts::upload(s, std::vector<T>(start.velocity.begin(), start.velocity.end()), {3, bodies});
    ts::tensor<T, 2> field(s, {4, bodies});
    const auto acceleration = ts::slice(field, 0, 0, 3);

    const auto update_field = [&] {
        ts::for_each_block(s, (bodies + tile_bodies - 1) / tile_bodies,
                           {.threads = tile_bodies, .cost = bodies}, gravity<T>{field, position},
                           ts::shared<T>(4, tile_bodies));
    };
    const auto energy = [&] {
        double twice = 1 / std::sqrt(softening_squared); // cancels each body's pull on itself
        for (const double v : ts::download(s, velocity)) twice += v * v;
        for (const double depth : ts::download(s, ts::at(field, 0, 3))) twice -= depth;
        return twice / 2 / static_cast<double>(bodies);
    };
    update_field();
    example::check_against_loop(name, ts::download(s, acceleration), start.accelerations(), bound);
    const double initial_energy = energy();

    const ts::graph leapfrog = ts::capture(s, [&] {
        ts::map(s, velocity, advance<T>{T(time_step / 2)}, velocity, acceleration);
        ts::map(s, position, advance<T>{T(time_step)}, position, velocity);
        update_field();
        ts::map(s, velocity, advance<T>{T(time_step / 2)}, velocity, acceleration);
    });
    const ts::timer clock(s);
    for (int step = 0; step < steps; ++step) leapfrog.replay();
    const double pairs = static_cast<double>(bodies * bodies) * steps / clock.seconds();
    std::printf("%s: %.3g pairs a second, energy drift %.2e\n", name, pairs,
                std::abs(energy() / initial_energy - 1));
    return ts::download(s, position);
}

example::picture draw(const std::vector<double>& position) {
    constexpr int side = 600;
    example::picture sky{side, side};
    const std::size_t bodies = position.size() / 3;
    for (std::size_t i = 0; i < bodies; ++i) {
        const int column = ts::convert<int>(std::floor((position[i] / 3 + 0.5) * side));
        const int row = ts::convert<int>(std::floor((position[bodies + i] / 3 + 0.5) * side));
        if (row < 0 || row >= side || column < 0 || column >= side) continue;
        std::uint8_t* pixel = &sky.bytes[std::size_t{3} * (row * side + column)];
        for (const int light : {150, 180, 255}) {
            *pixel = static_cast<std::uint8_t>(std::min(255, *pixel + light));
            ++pixel;
        }
    }
    return sky;
}

int run(example::command_line& arguments) {
    const auto bodies = arguments.number<index_t>("--bodies", 4096, 2);
    const int steps = arguments.number("--steps", 200, 1);
    const std::string path = arguments.text("--picture").value_or("nbody.png");
    arguments.finish();
    example::names_jpeg(path);

    const ts::stream s;
    example::print_backend(s);
    const disc start(bodies);
    simulate<float>(s, "float", start, steps, 1e-3);
    example::write_picture(path, draw(simulate<double>(s, "double", start, steps, 1e-11)));
    std::printf("wrote %s\n", path.c_str());
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv, "nbody [--bodies N] [--steps N] [--picture FILE]", run);
}
