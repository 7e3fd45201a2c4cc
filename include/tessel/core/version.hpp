// The library's version. A program written for one release works with every later one.
#pragma once

// NOLINTBEGIN(modernize-macro-to-enum): for #if
#define TESSEL_VERSION_MAJOR 1
#define TESSEL_VERSION_MINOR 1
#define TESSEL_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)
