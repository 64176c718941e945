#include "formats/mnn/metadata.h"

#include "formats/mnn/schema.h"

namespace snugfit::mnn {

void add_metadata(const Metadata& metadata, Table& extra_info) {
  if (metadata.empty()) return;
  std::vector<Table> entries;
  for (const auto& [key, value] : metadata)
    entries.push_back(Table().text(entry_field::Key, key).text(entry_field::Value, value));
  const Structure buffer = serialize(Table().tables(metadata_field::Entries, std::move(entries)));
  extra_info.vector(extra_field::Metadata, bytes_of(buffer.bytes), 1);
}

Metadata read_metadata(const TableView& extra_info) {
  FlatFile buffer(extra_info.vector(extra_field::Metadata, 1));
  Metadata metadata;
  if (buffer.bytes.size() == 0) return metadata;
  for (const TableView& entry : TableView::root(buffer).tables(metadata_field::Entries))
    if (entry.has(entry_field::Value))
      metadata[entry.text(entry_field::Key)] = entry.text(entry_field::Value);
  return metadata;
}

}  // namespace snugfit::mnn
