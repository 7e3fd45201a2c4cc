// Draws the spectrogram of a WAV file: time runs to the right, and frequency upwards.

#include "common/command_line.hpp"
#include "common/picture.hpp"
#include "common/report.hpp"
#include "common/wav.hpp"

#include <tessel/fft.hpp>

namespace ts = tessel;
using ts::index_t;
using ts::ndarray;

namespace {

/// Averages neighbouring frames of [bins, frames], until there are at most `width`.
ndarray narrowed(const ndarray& power, index_t width) {
    const index_t merged = (power.extent(1) + width - 1) / width,
                  columns = power.extent(1) / merged;
    const ndarray kept = power[{ts::range(), ts::range(0, columns * merged)}];
    return ts::mean(ts::reshape(kept, {-1, columns, merged}), -1);
}

/// Levels from 0 to 1 go from black through red and yellow to white.
ndarray glowing(const ndarray& level) {
    const ndarray channel = ts::arange(level.stream(), 3, level.type());
    return ts::astype(255 * ts::clip(3 * ts::expand_dims(level, -1) - channel, 0, 1),
                      ts::dtype::u8);
}

int run(example::command_line& arguments) {
    const auto n_fft = arguments.number<index_t>("--n-fft", 1024, 2);
    const auto hop = arguments.number<index_t>("--hop", std::max<index_t>(n_fft / 4, 1), 1);
    const auto mels = arguments.number<index_t>("--mels", 0, 1);
    const auto width = arguments.number<int>("--width", 2000, 1);
    const double decibels = arguments.number("--decibels", 80.0, 1.0);
    const std::string in_path = arguments.positional("IN.wav");
    const std::string out_path = arguments.positional("OUT.png");
    arguments.finish();
    example::names_jpeg(out_path);

    const example::sound sound = example::read_wav(in_path);
    const ts::stream s;
    example::print_backend(s);
    const ndarray samples = ts::asarray(s, sound.samples);
    if (!ts::all(ts::isfinite(samples)).item<bool>())
        throw std::runtime_error(in_path + ": a sample is not finite");
    ndarray power =
        narrowed(ts::square(ts::abs(ts::fft::stft(samples, n_fft, {.hop = hop}))), width);
    const ndarray hertz = ts::fft::rfftfreq(s, n_fft, {.d = 1.0 / sound.sample_rate});
    std::printf("%.2f s at %d Hz; the strongest frequency is %.0f Hz\n",
                static_cast<double>(samples.size()) / sound.sample_rate, sound.sample_rate,
                hertz[ts::argmax(ts::sum(power, 1))].item<double>());

    if (mels > 0) {
        const ndarray filters =
            ts::fft::mel_filters(s, mels, n_fft, sound.sample_rate, {.type = power.type()});
        power = ts::matmul(filters, power);
    }
    const ndarray level =
        1 + 10 / decibels * ts::log10(power / ts::maximum(ts::amax(power), 1e-20));
    const example::picture picture{static_cast<int>(level.extent(0)),
                                   static_cast<int>(level.extent(1)),
                                   glowing(ts::flip(level, 0)).values<std::uint8_t>()};
    example::write_picture(out_path, picture);
    std::printf("wrote %s, %d x %d pixels\n", out_path.c_str(), picture.width, picture.height);
    return 0;
}

} // namespace

int main(int argc, char** argv) {
    return example::run_main(argc, argv,
                             "spectrogram IN.wav OUT.png [--n-fft SAMPLES] [--hop SAMPLES] "
                             "[--mels BANDS] [--width PIXELS] [--decibels RANGE]",
                             run);
}
