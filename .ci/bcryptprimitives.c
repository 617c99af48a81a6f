/* Rust's standard library takes its random numbers from bcryptprimitives.dll, which Wine 8 lacks.
 * This stands in for it, with the older call that Wine does have. */

#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T length) {
    return length <= MAXDWORD && RtlGenRandom(data, (ULONG)length);
}
