// The cases of tests/data/ops.safetensors.
#pragma once

#include "support/checks.hpp"

#include <tessel/io/array_file.hpp>

#include <cstdlib>
#include <string>

inline std::string data_path(const std::string& name) { return TESSEL_TEST_DATA "/" + name; }

inline std::string read_text(const std::string& path) {
    ts::detail::input_file file(path);
    return file.read(0, file.size());
}

class reference_case {
public:
    reference_case(const ts::stream& s, std::string name) : stream_(s), name_(std::move(name)) {}

    bool has(const std::string& tensor) const { return file().contains(name_ + "." + tensor); }
    ts::array read(const std::string& tensor) const { return file().read(name_ + "." + tensor); }

    /// An input with its leading axes folded, or added, to give `Rank`.
    template <class T, int Rank>
    ts::tensor<T, Rank> input(const std::string& tensor) const {
        ts::array stored = read(tensor);
        auto& shape = stored.shape;
        while (shape.size() < Rank) shape.insert(shape.begin(), 1);
        for (; shape.size() > Rank; shape.erase(shape.begin())) shape[1] *= shape[0];
        return ts::to_tensor<T, Rank>(stream_, stored);
    }

    template <class T, int Rank>
    ts::tensor<T, Rank> poisoned(const ts::dims<Rank>& shape) const {
        return ts::upload(stream_, std::vector<T>(shape.count(), T(not_a_number)), shape);
    }

    void check(const std::string& output, const std::vector<double>& got) const {
        INFO(name_ << "." << output);
        check_close(
            got, read(output).values<double>(),
            {number_at({"outputs", output, "atol"}), number_at({"outputs", output, "rtol"})});
    }

    template <ts::viewable X>
    void check(const std::string& output, const X& got) const {
        check(output, fetch(stream_, got));
    }

    double parameter(const std::string& key) const { return number_at({"params", key}); }

private:
    static const ts::array_file& file() {
        static const ts::array_file opened(data_path("ops.safetensors"));
        return opened;
    }

    double number_at(std::initializer_list<std::string> keys) const {
        static const std::string index = read_text(data_path("ops.json"));
        std::size_t at = index.find('"' + name_ + "\":");
        for (const std::string& key : keys) at = index.find('"' + key + "\":", at);
        REQUIRE(at != std::string::npos);
        return std::strtod(index.c_str() + index.find(':', at) + 1, nullptr);
    }

    ts::stream stream_;
    std::string name_;
};
