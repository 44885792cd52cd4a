import java.util.Arrays;
import javax.tools.ToolProvider;

/** Compile SECONDS ARGUMENT...: runs javac with the arguments for that long, in this JVM. */
public class Compile {
    public static void main(String[] arguments) {
        long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1_000_000_000L;
        String[] flags = Arrays.copyOfRange(arguments, 1, arguments.length);
        while (System.nanoTime() < end)
            ToolProvider.getSystemJavaCompiler().run(null, null, null, flags);
    }
}
