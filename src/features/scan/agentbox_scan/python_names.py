"""What the names of Python's libraries stand for."""

from .facts import names

NETWORK = names("""
    socket _socket socketserver urllib.request urllib3 http.client http.server requests httpx aiohttp ftplib
    smtplib poplib imaplib telnetlib xmlrpc.client websocket websockets paramiko pycurl grpc boto3
    dns.resolver psycopg psycopg2 pymysql pymongo redis
    webbrowser asyncio.open_connection asyncio.start_server ssl.get_server_certificate
    multiprocessing.connection.Client logging.handlers.HTTPHandler logging.handlers.SocketHandler
""")
OFFLINE = names("""
    socket.gethostname socket.socketpair socket.htons socket.htonl socket.ntohs socket.ntohl socket.inet_aton
    socket.inet_ntoa socket.inet_pton socket.inet_ntop socket.error socket.timeout urllib.request.pathname2url
    urllib.request.url2pathname http.client.responses
""")

SHELLS = names(
    "os.system os.popen subprocess.getoutput subprocess.getstatusoutput asyncio.create_subprocess_shell"
)
STARTERS = names(
    "subprocess.run subprocess.call subprocess.check_call subprocess.check_output subprocess.Popen pty.spawn"
)
EXEC_PREFIXES = ("os.exec", "os.spawn", "os.posix_spawn", "asyncio.create_subprocess_exec")
FORKS = names("os.fork os.forkpty")
INSTALLERS = names("pip.main pip._internal.main pip._internal.cli.main.main")

RUNNERS = names("exec eval compile")
UNPACKERS = names("marshal.loads types.CodeType")
DECODERS = names("""
    base64.b64decode base64.urlsafe_b64decode base64.b85decode base64.b32decode binascii.unhexlify
    bytes.fromhex
""")
IMPORTERS = names("__import__ importlib.import_module")

JOINERS = names("os.path.join pathlib.Path pathlib.PosixPath")
SAME_PATH = names("str os.path.expanduser os.path.abspath os.path.realpath os.path.normpath os.fspath")
OPENERS = names("""
    open io.open codecs.open gzip.open bz2.open lzma.open tarfile.open zipfile.ZipFile sqlite3.connect
    glob.glob glob.iglob os.open os.listdir os.scandir os.walk os.stat os.lstat os.remove os.unlink os.rmdir
    os.removedirs os.mkdir os.makedirs os.chdir os.chmod os.chown os.chroot os.truncate os.readlink os.access
    os.path.exists os.path.isfile os.path.isdir os.path.getsize shutil.rmtree fileinput.input numpy.load
    numpy.save numpy.loadtxt numpy.savetxt numpy.genfromtxt numpy.fromfile PIL.Image.open
""")
TWO_PATHS = names("""
    os.rename os.replace os.link os.symlink shutil.copy shutil.copy2 shutil.copyfile shutil.copytree
    shutil.move
""")
PATH_METHODS = names("""
    open read_text read_bytes write_text write_bytes iterdir glob rglob exists is_file is_dir stat unlink
    mkdir rmdir touch chmod
""")
SAVE_METHODS = names("to_csv to_json to_parquet to_excel to_pickle savefig extractall")

BYTES_FOR_EACH = {"bytes": 1, "bytearray": 1, "os.urandom": 1} | dict.fromkeys(
    names("numpy.zeros numpy.ones numpy.empty numpy.full numpy.arange"), 8
)
EXITS = names("exit quit sys.exit os._exit next input")
