// Making, copying and reading buffers. A read gives zeros.
#include <cstring>

#include "client.h"
#include "journal.h"

namespace torchgate {

Buffer::Buffer(Shape laid_out, Memory* place)
    : shape(std::move(laid_out)),
      memory(place),
      bytes_on_chip(place->on_host ? 0 : shape.padded_bytes()) {
  journal::allocate(memory->device->id, bytes_on_chip);
}

void Buffer::release() {
  if (!released_.exchange(true)) journal::allocate(memory->device->id, -bytes_on_chip);
}

void Buffer::require_alive() const {
  if (released_) throw Failure{kInvalidArgument, "Buffer has been deleted or donated."};
}

namespace {

struct TiledLayout : Args {
  struct : Args {
    List<int64_t> minor_to_major;
    const int64_t* tile_dims;
    const size_t* tile_ranks;
    size_t tile_count;
  } tiled;
  int kind;  // 0 for tiles, 1 for strides
};

Shape requested_shape(int type, List<int64_t> dims, const TiledLayout* wanted) {
  Shape shape = client().lay_out(pjrt_type(type), dims);
  if (!wanted || wanted->kind != 0) return shape;
  const auto& tiled = wanted->tiled;
  shape.layout.minor_to_major.assign(tiled.minor_to_major.begin(), tiled.minor_to_major.end());
  if (tiled.tile_count) shape.layout.tiles.clear();
  const int64_t* next = tiled.tile_dims;
  for (size_t i = 0; i < tiled.tile_count; next += tiled.tile_ranks[i++])
    shape.layout.tiles.emplace_back(next, next + tiled.tile_ranks[i]);
  return shape;
}

Memory* requested_memory(Device* device, Memory* memory) {
  return memory ? memory : device->memories.front();
}

Buffer* copy_to(const Buffer& source, Memory* memory) {
  source.require_alive();
  Shape shape = source.shape;
  shape.layout.memory_space = memory->on_host ? kHostMemorySpace : 0;
  if (memory->on_host && !source.memory->on_host) journal::read(shape.dense_bytes());
  if (!memory->on_host && source.memory->on_host) journal::upload(shape.dense_bytes());
  return new Buffer(shape, memory);
}

Event* read_zeros(const Buffer& source, void* destination, size_t bytes) {
  source.require_alive();
  std::memset(destination, 0, bytes);
  if (!source.memory->on_host) journal::read(bytes);
  return &done;
}

void serve_transfers() {
  struct Upload : On<Client> {
    const void* data;
    int type;
    List<int64_t> dims, strides;
    int semantics;
    Device* device;
    Memory* memory;
    const TiledLayout* layout;
    Event* finished;
    Buffer* buffer;
  };
  serve(Client_BufferFromHostBuffer, [](Upload& a) {
    a.buffer =
        new Buffer(requested_shape(a.type, a.dims, a.layout), requested_memory(a.device, a.memory));
    a.finished = &done;
    if (!a.buffer->memory->on_host) journal::upload(a.buffer->shape.dense_bytes());
  });

  struct Allocate : On<Client> {
    List<int64_t> dims;
    int type;
    const TiledLayout* layout;
    Device* device;
    Memory* memory;
    Buffer* buffer;
  };
  serve(Client_CreateUninitializedBuffer, [](Allocate& a) {
    a.buffer =
        new Buffer(requested_shape(a.type, a.dims, a.layout), requested_memory(a.device, a.memory));
  });

  struct Download : On<Buffer> {
    const TiledLayout* layout;
    void* destination;
    size_t bytes;
    Event* finished;
  };
  serve(Buffer_ToHostBuffer, [](Download& a) {
    size_t needed = a.self->shape.dense_bytes();
    a.finished = nullptr;
    if (!a.destination) {
      a.bytes = needed;
    } else if (a.bytes < needed) {
      throw Failure{kInvalidArgument, "the destination is smaller than the buffer"};
    } else {
      a.finished = read_zeros(*a.self, a.destination, needed);
    }
  });

  struct RawDownload : On<Buffer> {
    void* destination;
    int64_t offset, bytes;
    Event* finished;
  };
  serve(Buffer_CopyRawToHost,
        [](RawDownload& a) { a.finished = read_zeros(*a.self, a.destination, a.bytes); });

  struct Copy : On<Buffer> {
    void* target;
    Buffer* copy;
  };
  serve(Buffer_CopyToMemory,
        [](Copy& a) { a.copy = copy_to(*a.self, static_cast<Memory*>(a.target)); });
  serve(Buffer_CopyToDevice, [](Copy& a) {
    a.copy = copy_to(*a.self, static_cast<Device*>(a.target)->memories.front());
  });
}

void serve_buffer_queries() {
  serve(Buffer_Destroy, [](On<Buffer>& a) { delete a.self; });
  serve(Buffer_Delete, [](On<Buffer>& a) { a.self->release(); });
  serve(Buffer_IsDeleted, [](Get<Buffer, bool>& a) { a.value = a.self->released(); });
  serve(Buffer_ElementType, [](Get<Buffer, int>& a) { a.value = a.self->shape.type->in_pjrt; });
  for (Slot slot : {Buffer_Dimensions, Buffer_UnpaddedDimensions})
    serve(slot, [](Get<Buffer, List<int64_t>>& a) { a.value = list_of(a.self->shape.dims); });
  serve(Buffer_DynamicDimensionIndices, [](Get<Buffer, List<size_t>>& a) { a.value = {}; });
  serve(Buffer_OnDeviceSizeInBytes,
        [](Get<Buffer, size_t>& a) { a.value = a.self->shape.padded_bytes(); });
  serve(Buffer_Device, [](Get<Buffer, Device*>& a) { a.value = a.self->memory->device; });
  serve(Buffer_Memory, [](Get<Buffer, Memory*>& a) { a.value = a.self->memory; });
  serve(Buffer_IsOnCpu, [](Get<Buffer, bool>& a) { a.value = false; });
  serve(Buffer_ReadyEvent, [](Get<Buffer, Event*>& a) { a.value = &done; });
  // Frameworks only compare these, to tell whether two tensors share memory.
  serve(Buffer_UnsafePointer, [](Get<Buffer, void*>& a) { a.value = a.self; });
}

}  // namespace

void serve_buffers() {
  serve_transfers();
  serve_buffer_queries();
}

}  // namespace torchgate
