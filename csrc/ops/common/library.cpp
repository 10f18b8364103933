#include <torch/library.h>

// Each family adds its operators in a fragment of its own.
TORCH_LIBRARY(myops, library) {}
