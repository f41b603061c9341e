#pragma once

// The types of what `ValueWriter`, the dump and `call` write by hand. Tests hold those writers to these.

#include "metatrace/render/field_list.h"

namespace metatrace::written {

struct Argument {};
struct Node {};
struct Value {};
struct CallAnswer {};

void describeFields(FieldList<Argument>& fields);
void describeFields(FieldList<Node>& fields);
void describeFields(FieldList<Value>& fields);
void describeFields(FieldList<CallAnswer>& fields);

}  // namespace metatrace::written
