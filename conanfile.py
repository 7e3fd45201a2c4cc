"""The Conan recipe. The package is the installed tree, with tessel's own CMake files."""

import re
from typing import Any

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, load


class Tessel(ConanFile):  # type: ignore[misc]
    name = "tessel"
    description = "GPU compute and neural networks from one C++20 source, on CUDA and on the CPU"
    license = "Apache-2.0 WITH LLVM-exception"
    package_type = "header-library"
    settings: Any = "os", "arch", "compiler", "build_type"  # Conan replaces it by an object
    exports_sources = "CMakeLists.txt", "LICENSE", "README.md", "cmake/*", "docs/*", "include/*"
    test_package_folder = "tests/consumers/conan"

    def set_version(self) -> None:
        header = load(self, f"{self.recipe_folder}/include/tessel/core/version.hpp")
        self.version = ".".join(re.findall(r"#define TESSEL_VERSION_[A-Z]+ (\d+)", header))

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.clear()  # headers suit every platform

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables.update(TESSEL_BUILD_TESTS=False, TESSEL_BUILD_EXAMPLES=False)
        toolchain.generate()

    def build(self) -> None:
        CMake(self).configure()

    def package(self) -> None:
        CMake(self).install()
        copy(self, "LICENSE", self.source_folder, f"{self.package_folder}/licenses")

    def package_info(self) -> None:
        # The files that Conan would generate could not define tessel::compiled.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/cmake/tessel"]
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        if self.settings.os == "Linux":
            self.cpp_info.system_libs = ["pthread"]
