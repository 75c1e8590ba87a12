// An array's type, dimensions and layout on the chip.
#pragma once

#include <string>
#include <vector>

#include "wire.h"

namespace torchgate {

// PJRT and XLA number the element types differently.
struct ElementType {
  const char* name;
  int in_pjrt, in_xla, bytes;
};
const ElementType& pjrt_type(int number);
const ElementType& named_type(Bytes name);

constexpr int64_t kHostMemorySpace = 5;

struct Layout {
  std::vector<int64_t> minor_to_major;
  std::vector<std::vector<int64_t>> tiles;
  int64_t element_bits = 0;  // 0 unless the layout overrides the type's width
  int64_t memory_space = 0;

  // XLA's notation, such as "{1,0:T(8,128)(2,1)}".
  static Layout parse(Bytes text);
  std::string text() const;
};

struct Shape {
  const ElementType* type;
  std::vector<int64_t> dims;
  Layout layout;

  bool on_host() const { return layout.memory_space == kHostMemorySpace; }
  int64_t dense_bytes() const;
  int64_t padded_bytes() const;
  std::string text() const;   // such as "f32[8,128]"
  std::string proto() const;  // a ShapeProto, in row-major order
};

// Appends the arrays in a ShapeProto, which may be a tuple.
void add_arrays(Bytes shape_proto, std::vector<Shape>& arrays);
std::string tuple_proto(const std::vector<Shape>& arrays);

}  // namespace torchgate
