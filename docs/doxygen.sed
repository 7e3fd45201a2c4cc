# Hides the namespace that is named after the build, and makes a header's first comment its summary.
s/::inline TESSEL_BUILD//
s/::inline TESSEL_ARRAYS//
1,/^#/s|^//|///|
1i /// @file
