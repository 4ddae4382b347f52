"""Arrays in, arrays out. Nothing here knows of Variables.

Each kernel's Python body works for any dtype on any device. Those marked ``@accelerated`` also
have a C++ version of the same name and signature, for float32 arrays on the CPU.
"""
