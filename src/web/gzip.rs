//! Compression of pages.

use std::io;

use axum::http::HeaderMap;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
use axum::response::{IntoResponse, Response};
use flate2::{Compress, Compression, FlushCompress, Status};

use super::Problem;

/// Keeps its tables from one page to the next, because making them costs as much as using them.
pub(super) struct Gzip(Compress);

impl Default for Gzip {
    fn default() -> Self {
        Self(Compress::new_gzip(Compression::fast(), 15))
    }
}

impl Gzip {
    /// The page, compressed if the request allows it.
    pub fn respond(&mut self, request: &HeaderMap, page: String) -> Result<Response, Problem> {
        let vary = [(VARY, "Accept-Encoding")];
        if !accepts_gzip(request) {
            return Ok((vary, page).into_response());
        }
        let packed = self.compress(page.as_bytes()).map_err(Problem::internal)?;
        Ok((vary, [(CONTENT_ENCODING, "gzip")], packed).into_response())
    }

    fn compress(&mut self, text: &[u8]) -> io::Result<Vec<u8>> {
        self.0.reset();
        let mut packed = Vec::new();
        loop {
            packed.reserve(text.len() / 6 + 64);
            let rest = &text[self.0.total_in() as usize..];
            if self
                .0
                .compress_vec(rest, &mut packed, FlushCompress::Finish)?
                == Status::StreamEnd
            {
                return Ok(packed);
            }
        }
    }
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT_ENCODING).iter();
    let mut codings = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    codings.any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.split_once('=').map(|(_, q)| q.trim().parse());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(Ok(0.0))
    })
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn one_page_after_another_unpacks_to_itself() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let noise: Vec<u8> = (0..200_000).map(|_| random.random()).collect();
        let mut gzip = Gzip::default();
        for page in [&b"gpu_up 1\n".repeat(5000), &noise, &Vec::new()] {
            let (packed, mut unpacked) = (gzip.compress(page).unwrap(), Vec::new());
            let mut reader = flate2::read::GzDecoder::new(&packed[..]);
            reader.read_to_end(&mut unpacked).unwrap();
            assert_eq!(&unpacked, page);
        }
    }

    #[test]
    fn gzip_is_used_only_when_the_client_takes_it() {
        let cases = [
            ("gzip", true),
            ("br, GZIP;q=0.5", true),
            ("gzip; q=0", false),
            ("identity", false),
        ];
        for (value, taken) in cases {
            let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, value.parse().unwrap())]);
            assert_eq!(accepts_gzip(&headers), taken, "{value}");
        }
    }
}
