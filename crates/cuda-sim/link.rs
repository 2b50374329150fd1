fn main() {
    // Calls inside the library stay inside it, as in the real one.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
}
