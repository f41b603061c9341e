metatrace_room(formats USES symbolic PRIVATE metatrace_zip)
