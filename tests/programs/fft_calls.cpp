// Runs the functions of ts::fft for fft_cases.py: fft_calls FOLDER.
//
// Line k of the standard input names a function and gives its options as numbers. The program reads
// FOLDER/k-x.npy and perhaps FOLDER/k-w.npy, and writes the result to FOLDER/k-y.npy.

#include <tessel/fft.hpp>

#include <iostream>
#include <map>
#include <sstream>

namespace {

namespace ts = tessel;
namespace fft = ts::fft;
using ts::index_t;
using ts::ndarray;

/// As on the manual's page.
ndarray whisper_features(const ndarray& audio) {
    const ndarray spectra = fft::stft(audio, 400, {.hop = 160})[{ts::ellipsis, ts::range({}, -1)}];
    const ndarray filters =
        fft::mel_filters(audio.stream(), 80, 400, 16000, {.type = audio.type()});
    const ndarray level =
        ts::log10(ts::maximum(ts::matmul(filters, ts::square(ts::abs(spectra))), 1e-10));
    return (ts::maximum(level, ts::amax(level, {-2, -1}, {.keepdims = true}) - 8) + 4) / 4;
}

ndarray call(const std::string& name, const std::vector<int>& o, const ndarray& x,
             const std::string& second) {
    const std::map<std::string, decltype(&fft::fft)> along_one{
        {"fft", fft::fft},     {"ifft", fft::ifft}, {"rfft", fft::rfft},
        {"irfft", fft::irfft}, {"hfft", fft::hfft}, {"ihfft", fft::ihfft}};
    const std::map<std::string, decltype(&fft::fftn)> along_two{
        {"fftn", fft::fftn}, {"ifftn", fft::ifftn}, {"rfftn", fft::rfftn}, {"irfftn", fft::irfftn}};
    if (along_one.contains(name))
        return along_one.at(name)(x, o[1], o[2], {static_cast<fft::norm>(o[0])});
    if (along_two.contains(name))
        return along_two.at(name)(x, {o[1], o[3]}, {o[2], o[4]}, {static_cast<fft::norm>(o[0])});
    if (name == "whisper") return whisper_features(x);

    const ndarray w = ts::load_ndarray(x.stream(), second);
    if (name == "stft" || name == "istft") {
        const fft::stft_options options{.hop = o[1], .window = w, .center = false};
        return name == "stft" ? fft::stft(x, o[0], options) : fft::istft(x, o[0], options);
    }
    return (name == "convolve" ? fft::convolve : fft::correlate)(
        x, w, {static_cast<fft::convolve_mode>(o[0]), static_cast<fft::convolve_method>(o[1])});
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    try {
        const ts::stream s;
        std::string line, name;
        for (int k = 0; std::getline(std::cin, line); ++k) {
            std::istringstream words(line);
            words >> name;
            std::vector<int> options;
            for (int number = 0; words >> number;) options.push_back(number);
            const std::string stem = std::string(argv[1]) + "/" + std::to_string(k);
            ts::save_ndarray(
                stem + "-y.npy",
                call(name, options, ts::load_ndarray(s, stem + "-x.npy"), stem + "-w.npy"));
        }
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
