// PJRT's extension for layouts. TorchTPU writes its arguments' layouts into the programs it sends.
#include "executable.h"

namespace torchgate {
namespace {

constexpr int kLayoutsExtension = 4;

struct DefaultLayout : On<void> {
  int type;
  List<int64_t> dims;
  Layout* layout;
};

struct Layouts : On<Executable> {
  size_t count;
  Layout* const* layouts;
};

// The caller destroys each layout, and is done with the list before it calls again.
void hand_out(Layouts& a, const std::vector<Shape>& shapes) {
  static thread_local std::vector<Layout*> list;
  list.clear();
  for (const Shape& shape : shapes) list.push_back(new Layout(shape.layout));
  a.count = list.size();
  a.layouts = list.data();
}

}  // namespace

const Extension* layouts_extension() {
  static const Function default_layout = guarded([](DefaultLayout& a) {
    a.layout = new Layout(client().lay_out(pjrt_type(a.type), a.dims).layout);
  });
  static const struct Table : Extension {
    Function destroy, serialize, client_default, of_buffer, topology_default, of_outputs,
        of_parameters;
  } table{
      {sizeof(Table), kLayoutsExtension, host_memory_extension()},
      guarded([](On<Layout>& a) { delete a.self; }),
      guarded([](Get<Layout, Lent>& a) { a.value = lend(a.self->text()); }),
      default_layout,
      guarded([](Get<Buffer, Layout*>& a) { a.value = new Layout(a.self->shape.layout); }),
      default_layout,
      guarded([](Layouts& a) { hand_out(a, a.self->program->signature.results); }),
      guarded([](Layouts& a) { hand_out(a, a.self->program->signature.parameters); }),
  };
  return &table;
}

}  // namespace torchgate
