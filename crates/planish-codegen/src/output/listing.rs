//! A listing for people to read. It decodes the finished code, so it shows what really runs.

use planish_kernel::Arch;

use crate::assembly::PAGE;
use crate::{Error, Image, Os, aarch64, x86};

impl Image {
    /// It names layers and kernel statements only if the image was compiled with [`comments`](crate::Options::comments).
    pub fn listing(&self, name: &str) -> Result<String, Error> {
        let mut symbols = self.symbols(name)?;
        symbols.sort_by_key(|symbol| symbol.code.start);
        let data_at = self.code.len().next_multiple_of(PAGE);
        let code = self.code_with_data_at(data_at);
        let instructions =
            if self.arch() == Arch::X86_64 { x86::disassemble(&code) } else { aarch64::disassemble(&code) };

        let mut text = format!(
            "// {name}: {} bytes of code at 0x0, {} of read-only data at {data_at:#x}, {} of workspace\n",
            code.len(),
            self.data.len(),
            self.workspace_bytes
        );
        if matches!(self.os, Os::Linux | Os::Android) {
            let marks = if self.arch() == Arch::X86_64 { "IBT, SHSTK" } else { "BTI" };
            text += &format!("// .note.gnu.property: {marks}\n");
        }
        let (mut comments, mut symbols) = (self.comments.iter().peekable(), symbols.iter().peekable());
        for (offset, instruction) in instructions {
            // Headings stand on lines of their own, and statements, which are indented, beside their instruction.
            let mut statements = Vec::new();
            while let Some((_, comment)) = comments.next_if(|(at, _)| *at <= offset) {
                match (comment.strip_prefix("  "), comment.strip_prefix('\n')) {
                    (Some(statement), _) => statements.push(statement),
                    (_, Some(title)) => text += &format!("\n// {title}\n"),
                    _ => text += &format!("// {comment}\n"),
                }
            }
            if let Some(symbol) = symbols.next_if(|symbol| symbol.code.start == offset) {
                text += &format!("{}:\n", symbol.name);
            }
            text += &match statements.is_empty() {
                true => format!("{offset:8x}  {instruction}\n"),
                false => format!("{offset:8x}  {instruction:52} // {}\n", statements.join("; ")),
            };
        }
        Ok(text)
    }
}
