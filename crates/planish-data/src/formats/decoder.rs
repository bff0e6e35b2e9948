//! Decodes a sound file into mono samples from -1 to 1, a packet at a time.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::Path;

use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::core::errors::Error;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};

use super::text;

/// A writer that cannot go back to a WAV file's header claims 2 or 4 GB of sound, which is at least so many frames.
const ENDLESS_FRAMES: u64 = 1 << 26;

pub(super) struct Decoder {
    reader: Box<dyn FormatReader>,
    codec: Box<dyn AudioDecoder>,
    track: u32,
    pub sample_rate: u32,
    /// How many samples there are, if the header tells that exactly.
    stated_length: Option<usize>,
    decoded: usize,
}

impl Decoder {
    /// Goes by the contents, whatever the file's name.
    pub fn open(path: &Path) -> Result<Self, String> {
        let unknown = |error: Error| format!("not WAV, FLAC, MP3 or Ogg Vorbis ({error}); convert it to WAV");
        let mut start = [0; 8];
        let mut file = File::open(path).map_err(text)?;
        file.read_exact(&mut start).map_err(|_| "the file is cut short")?;
        let is_wav = start.starts_with(b"RIFF");
        let source: Box<dyn MediaSource> = if is_wav {
            // Many writers get the length of the whole file wrong, and only that of its sound matters. All ones mean unknown.
            start[4..].fill(0xFF);
            Box::new(ReadOnlySource::new(Cursor::new(start).chain(file)))
        } else {
            Box::new(File::open(path).map_err(text)?)
        };
        let stream = MediaSourceStream::new(source, Default::default());
        let probe = symphonia::default::get_probe();
        let reader =
            probe.probe(&Default::default(), stream, Default::default(), Default::default()).map_err(unknown)?;
        let track = reader.default_track(TrackType::Audio).ok_or("it has no sound")?;
        let format = track.codec_params.as_ref().and_then(|format| format.audio()).ok_or("it has no sound")?;
        let codec =
            symphonia::default::get_codecs().make_audio_decoder(format, &Default::default()).map_err(unknown)?;

        // The length in the header of a lossy file is an estimate.
        let is_exact = is_wav || start.starts_with(b"fLaC");
        let file_bytes = fs::metadata(path).map_err(text)?.len();
        let is_endless = |frames: u64| is_wav && frames >= ENDLESS_FRAMES && frames > file_bytes;
        let stated_length = track.num_frames.filter(|&frames| is_exact && !is_endless(frames));
        let (track, sample_rate) = (track.id, format.sample_rate.unwrap_or_default());
        // The densest codec of WAV has two samples in a byte.
        if is_wav && stated_length.is_some_and(|frames| frames > 2 * file_bytes) {
            return Err("the file is cut short".to_owned());
        }
        let stated_length = stated_length.map(|frames| frames as usize);
        Ok(Self { reader, codec, track, sample_rate, stated_length, decoded: 0 })
    }

    /// How many samples the file has.
    pub fn length(mut self) -> Result<usize, String> {
        if let Some(length) = self.stated_length {
            return Ok(length);
        }
        while self.next_packet()?.is_some() {}
        Ok(self.decoded)
    }

    /// The next samples, or `None` at the end of the file.
    pub fn next_packet(&mut self) -> Result<Option<Vec<f32>>, String> {
        let damaged = |error: Error| format!("damaged or cut short ({error})");
        let packet = loop {
            match self.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track => {}
                Err(Error::IoError(error)) if error.kind() == io::ErrorKind::UnexpectedEof => break None,
                packet => break packet.map_err(damaged)?,
            }
        };
        let Some(packet) = packet else {
            let is_whole = self.stated_length.is_none_or(|length| self.decoded >= length);
            return if is_whole { Ok(None) } else { Err("the file is cut short".to_owned()) };
        };
        let sound = self.codec.decode(&packet).map_err(damaged)?;
        let (channels, mut interleaved) = (sound.num_planes().max(1), Vec::<f32>::new());
        sound.copy_to_vec_interleaved(&mut interleaved);
        self.decoded += interleaved.len() / channels;
        Ok(Some(interleaved.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32).collect()))
    }
}
