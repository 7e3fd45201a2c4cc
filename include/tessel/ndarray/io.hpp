// Arrays as text, in files, and on other devices.
#pragma once

#include <tessel/io/compression.hpp>
#include <tessel/io/print.hpp>
#include <tessel/ndarray/array.hpp>

#include <filesystem>
#include <map>

namespace tessel::inline TESSEL_ARRAYS {

/// A line with the type and shape, then the elements. It downloads only those that it shows.
std::string to_string(const ndarray& x, const print_options& options = {});
std::ostream& operator<<(std::ostream& out, const ndarray& x);

/// Reads a .npy file or, with a name, one array of an uncompressed .npz or a safetensors file.
ndarray load_ndarray(const stream& s, const std::filesystem::path& path,
                     const std::string& name = "");

/// Writes a .npy file. If that fails, a file that was at `path` stays whole.
void save_ndarray(const std::filesystem::path& path, const ndarray& x);

/// Reads all the arrays of a .npz or a safetensors file. A compressed .npz needs `zlib()`.
std::map<std::string, ndarray> load_ndarrays(const stream& s, const std::filesystem::path& path,
                                             const compression& codec = {});

/// Writes a .npz file if `path` ends so, and otherwise safetensors, as safely as `save_ndarray`.
/// NumPy has no bfloat16, so a .npz holds such an array as float.
void save_ndarrays(const std::filesystem::path& path, const std::map<std::string, ndarray>& named);

/// The array on another stream, which first waits for its own. It is copied only if the device
/// differs. It is refused under `grad` and `compile`.
ndarray to_device(const ndarray& x, const stream& s);

} // namespace tessel::inline TESSEL_ARRAYS
