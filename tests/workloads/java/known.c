/* The native half of Known.java: it works a while, and calls back into Java. */
#include <jni.h>

JNIEXPORT jint JNICALL Java_Known_inNative(JNIEnv *java, jclass class, jint count);

JNIEXPORT jint JNICALL Java_Known_inNative(JNIEnv *java, jclass class, jint count)
{
    for (volatile int i = 0; i < count; i++)
        continue;
    jmethodID method = (*java)->GetStaticMethodID(java, class, "calledBack", "(I)I");
    return (*java)->CallStaticIntMethod(java, class, method, count) + 1;
}
