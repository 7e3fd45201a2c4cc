// Element types as files name them at run time.
#pragma once

#include <tessel/core/dtype.hpp>
