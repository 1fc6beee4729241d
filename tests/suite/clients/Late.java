import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;

/** Runs Scripts with SystemDS's jar in a class loader of its own, as Spark would. */
public class Late {
    public static void main(String[] arguments) throws Exception {
        URL[] path = {new File(".").toURI().toURL(), new File(arguments[0]).toURI().toURL()};
        ClassLoader loader = new URLClassLoader(path, ClassLoader.getPlatformClassLoader());
        loader.loadClass("Scripts").getMethod("main", String[].class).invoke(null, (Object) arguments);
    }
}
